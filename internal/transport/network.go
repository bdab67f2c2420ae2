// Package transport connects nodes and clients.
//
// Two nodes have up to three connections each way, one for each lane, so that
// neither a snapshot nor a large request holds up Raft. The Raft and call lanes
// are each one long stream, on which a frame carries all that was queued while
// the last was being sent. Every stream begins with a wire.Hello.
//
// The streams themselves come from a Network: gRPC, or in tests memory.
package transport

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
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
	// Connect returns a connection, which may yet turn out not to work.
	Connect(ctx context.Context, addr string) (Conn, error)
	Listen(ctx context.Context, addr string) (Listener, error)
}

// Conn is one connection. Closing it closes its streams.
type Conn interface {
	// Open opens a stream, which outlives ctx.
	Open(ctx context.Context, lane Lane) (wire.Stream, error)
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
	// Hello returns this end's greeting, with To unset.
	Hello() wire.Hello
	// Admit checks that the stores of a peer may still take part.
	Admit(peer wire.Hello) error
}

// dialTimeout bounds connecting and greeting.
const dialTimeout = 2 * time.Second

// check decides whether self will talk to peer.
func check(self Identity, peer wire.Hello) error {
	switch own := self.Hello(); {
	case peer.Protocol != wire.Protocol:
		return errors.Newf("%w: one side speaks protocol %d and the other %d", base.ErrRefused, peer.Protocol, wire.Protocol)
	case peer.Cluster != own.Cluster && own.Cluster != "" && (peer.Cluster != "" || peer.From != 0):
		return errors.Newf("%w: the peer is of another cluster (%.40q and %.40q)", base.ErrRefused, peer.Cluster, own.Cluster)
	case peer.To != 0 && peer.To != own.From:
		return errors.Newf("%v was dialled, but %v has its address now", peer.To, own.From)
	default:
		return self.Admit(peer)
	}
}

func greeting(self Identity, to rangedesc.NodeID, refusal error) []byte {
	hello := self.Hello()
	hello.Protocol, hello.To, hello.Error = wire.Protocol, to, wire.EncodeError(refusal)
	return wire.Encode(&hello)
}

// soleStream is a stream with a connection of its own.
type soleStream struct {
	wire.Stream
	conn Conn
}

func (s soleStream) Close() {
	s.Stream.Close()
	s.conn.Close()
}

// dial opens a stream to the node at addr, and returns that node's greeting.
func dial(ctx context.Context, net Network, self Identity, lane Lane, to rangedesc.NodeID, addr string) (_ wire.Stream, peer wire.Hello, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := net.Connect(ctx, addr)
	if err != nil {
		return nil, peer, err
	}
	stream, err := conn.Open(ctx, lane)
	if err != nil {
		conn.Close()
		return nil, peer, err
	}
	stream = soleStream{stream, conn}
	keep := context.AfterFunc(ctx, stream.Close)
	_ = stream.Send(greeting(self, to, nil)) // Receiving says why it failed.
	err = wire.Receive(stream, &peer)
	switch {
	case !keep():
		err = errors.Newf("no answer within %v", dialTimeout)
	case err != nil:
	case peer.Error != nil:
		err = peer.Error.Err()
	default:
		err = check(self, peer)
	}
	if err != nil {
		stream.Close()
		return nil, peer, err
	}
	return stream, peer, nil
}
