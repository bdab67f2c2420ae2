// Package transport connects nodes and clients.
//
// Two nodes have up to four connections each way: one for calls, one for snapshots, and
// two for Raft, of which one has the entries and the other the heartbeats. So neither a
// snapshot nor a large request holds up Raft, and nothing holds up a heartbeat. All but
// that for snapshots have one long stream, on which a frame carries all that was queued
// while the last was being sent. Every stream begins with a wire.Hello.
//
// The streams themselves come from a Network: gRPC, or in tests memory.
package transport

import (
	"cmp"
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Lane is a kind of traffic.
type Lane int

// The lanes.
const (
	RaftLane Lane = iota
	CallLane
	SnapshotLane
)

// Network makes connections and accepts them.
type Network interface {
	// Connect looks addr up and returns a connection, which may yet turn out not to work.
	Connect(ctx context.Context, addr string) (Conn, error)
	Listen(ctx context.Context, addr string) (Listener, error)
}

// Conn is one connection. Closing it closes its streams.
type Conn interface {
	// Open opens a stream, which outlives ctx.
	Open(ctx context.Context, lane Lane) (wire.Stream, error)
	// Ping asks the far end for an answer. It succeeds if anything at all has come from
	// there by the time that ctx ends, so a narrow link that is full still passes.
	Ping(ctx context.Context) error
	Close()
}

// Listener accepts streams.
type Listener interface {
	Addr() string
	// Serve calls handle on a goroutine for each stream, until Close. The stream
	// ends when handle returns, after what was sent has been delivered. isNode
	// says that the far end may speak as a node.
	Serve(handle func(lane Lane, stream wire.Stream, isNode bool))
	// Close closes every stream.
	Close()
}

// Identity is who this end is, and whom it will talk to.
type Identity interface {
	// Greeting returns this end's greeting to a node, or with zero, to anyone.
	Greeting(to rangedesc.NodeID) wire.Hello
	// Admit checks that a peer may take part, or still may. It does not block.
	Admit(peer *wire.Hello) error
	// Vet is given the greeting of each node of the cluster that has passed Admit,
	// even one that is a refusal. It may take up to half of dialTimeout.
	Vet(ctx context.Context, peer *wire.Hello) error
}

const (
	// lookupTimeout bounds the lookup of a name. It allows for a name server that is down,
	// and a try at the next.
	lookupTimeout = 15 * time.Second
	// dialTimeout bounds connecting and greeting, after that.
	dialTimeout = 2 * time.Second
)

func connect(ctx context.Context, net Network, addr string) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return net.Connect(ctx, addr)
}

// check decides whether self will talk to peer. isNode says that the peer may speak
// as a node, without which nothing that it says of stores is believed.
func check(ctx context.Context, self Identity, peer *wire.Hello, isNode bool) error {
	own := self.Greeting(0)
	switch {
	case peer.Oldest > wire.NewestProtocol || max(peer.Oldest, peer.Newest) < wire.OldestProtocol:
		return errors.Newf("%w: one side speaks protocols %d to %d and the other %d to %d",
			base.ErrRefused, peer.Oldest, max(peer.Oldest, peer.Newest), wire.OldestProtocol, wire.NewestProtocol)
	case peer.Cluster != own.Cluster && own.Cluster != "" && (peer.Cluster != "" || peer.From != 0):
		return errs.Errorf("%w: the peer is of another cluster (%.40q and %.40q)", base.ErrRefused, peer.Cluster, own.Cluster)
	case peer.To != 0 && peer.To != own.From:
		return errors.Newf("%v was dialled, but %v has its address now", peer.To, own.From)
	}
	if err := self.Admit(peer); err != nil || !isNode || peer.From == 0 {
		return err
	}
	return self.Vet(ctx, peer)
}

func greeting(self Identity, to rangedesc.NodeID, refusal error) []byte {
	hello := self.Greeting(to)
	hello.Oldest, hello.Newest = wire.OldestProtocol, wire.NewestProtocol
	hello.To, hello.Error = to, wire.EncodeError(refusal)
	return wire.Encode(&hello)
}

// soleStream is a stream with a connection of its own.
type soleStream struct {
	wire.Stream
	conn Conn
}

func (s *soleStream) Close() {
	s.Stream.Close()
	s.conn.Close()
}

// dial opens a stream to the node at addr, and returns that node's greeting.
func dial(ctx context.Context, net Network, self Identity, lane Lane, to rangedesc.NodeID, addr string) (_ *soleStream, peer wire.Hello, err error) {
	conn, err := connect(ctx, net, addr)
	if err != nil {
		return nil, peer, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	opened, err := conn.Open(ctx, lane)
	if err != nil {
		conn.Close()
		return nil, peer, err
	}
	stream := &soleStream{opened, conn}
	stopTimeout := context.AfterFunc(ctx, stream.Close)
	_ = stream.Send(greeting(self, to, nil)) // Receiving says why it failed.
	err = wire.Receive(stream, &peer)
	inTime := stopTimeout()
	switch {
	case !inTime:
		err = errors.Newf("no answer within %v", dialTimeout)
	case err != nil:
	default:
		// Where both ends object, this end's words are the ones that fit its caller.
		err = cmp.Or(check(ctx, self, &peer, true), peer.Error.Err())
	}
	if err != nil {
		stream.Close()
		return nil, peer, err
	}
	return stream, peer, nil
}
