package transport

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/retry"
)

// Roster says where nodes are, and hears when one cannot be reached.
type Roster interface {
	Identity
	Addr(node rangedesc.NodeID) (addr string, known bool)
	// Lost says that the link to a node has broken or could not be made.
	Lost(node rangedesc.NodeID, why error)
}

// Links are a node's Raft and snapshot lanes to the other nodes, and to itself.
// They are safe for concurrent use. Each link has one goroutine, which Close ends.
type Links struct {
	net    Network
	roster Roster
	local  Handler
	self   rangedesc.NodeID
	ctx    context.Context
	stop   context.CancelFunc
	tasks  base.Tasks

	mu    sync.RWMutex
	links map[rangedesc.NodeID]*link // Guarded by mu. None is ever removed.
}

// link keeps one Raft stream open to a node. What it cannot send, it drops.
type link struct {
	*outbox
	retry base.Bell // Cuts the backoff short.

	// mu guards the fields below. Only the link's goroutine replaces the stream, but
	// any may close it.
	mu        sync.Mutex
	stream    wire.Stream // Nil while the link is down.
	since     time.Time   // When the stream was made.
	addr      string      // Where it was dialled.
	snapshots Conn        // Made when first needed, and closed with the stream.
}

// NewLinks returns links that are made when first used. Messages between the
// node's own stores go to local.
func NewLinks(net Network, roster Roster, local Handler) *Links {
	l := &Links{net: net, roster: roster, local: local, self: roster.Greeting(0).From, links: map[rangedesc.NodeID]*link{}}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

// Close closes every link.
func (l *Links) Close() {
	l.stop()
	l.tasks.Close()
}

// link returns the link to a node, or nil if there is no such node.
func (l *Links) link(node rangedesc.NodeID) *link {
	l.mu.RLock()
	k := l.links[node]
	l.mu.RUnlock()
	if k != nil {
		return k
	}
	if _, known := l.roster.Addr(node); !known {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	k = l.links[node]
	if k == nil {
		k = &link{outbox: newOutbox(), retry: base.NewBell()}
		l.links[node] = k
		l.tasks.Go(func() { l.maintain(node, k) })
	}
	return k
}

// maintain is a link's goroutine. It makes one stream after another, until Close.
func (l *Links) maintain(node rangedesc.NodeID, k *link) {
	if node == l.self {
		_ = k.pump(loopback{l.local}, l.ctx.Done()) // It cannot fail.
		return
	}
	backoff := retry.Options{InitialBackoff: 20 * time.Millisecond}
	for failures := 1; l.ctx.Err() == nil; failures++ {
		began := time.Now()
		err := l.connectAndSend(node, k)
		if time.Since(began) > 2*dialTimeout {
			failures = 1
		}
		k.take(nil) // Raft sends again what it still needs.
		l.roster.Lost(node, err)
		select {
		case <-time.After(backoff.Backoff(failures)):
		case <-k.retry:
		case <-l.ctx.Done():
		}
	}
}

// connectAndSend makes a stream and sends on it until it breaks.
func (l *Links) connectAndSend(node rangedesc.NodeID, k *link) error {
	addr, _ := l.roster.Addr(node)
	stream, peer, err := dial(l.ctx, l.net, l.roster, RaftLane, node, addr)
	if err != nil {
		return err
	}
	k.set(stream, addr)
	defer k.set(nil, "")
	ctx, cancel := context.WithCancelCause(l.ctx)
	stopClosing := context.AfterFunc(ctx, stream.Close)
	defer stopClosing()
	l.tasks.Go(func() {
		_, err := stream.Recv() // Nothing comes back, but this sees the end at once.
		cancel(err)
	})
	k.bell.Ring()
	err = k.pump(admitted{stream, l.roster, &peer}, ctx.Done())
	cancel(err)
	return context.Cause(ctx)
}

// admitted is a stream that sends only while its peer may take part. When the cluster
// moves on to a protocol that the peer lacks, it must get nothing written in that.
type admitted struct {
	wire.Stream
	self Identity
	peer *wire.Hello
}

func (a admitted) Send(frame []byte) error {
	if err := a.self.Admit(a.peer); err != nil {
		return err
	}
	return a.Stream.Send(frame)
}

// set closes the link's stream and snapshot connection, and gives it stream, which may be nil.
func (k *link) set(stream wire.Stream, addr string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stream != nil {
		k.stream.Close()
	}
	if k.snapshots != nil {
		k.snapshots.Close()
	}
	k.stream = stream
	k.addr = addr
	k.since = time.Now()
	k.snapshots = nil
}

// Heartbeat sends a heartbeat at once.
func (l *Links) Heartbeat(to rangedesc.NodeID, h *wire.Heartbeat) {
	if k := l.link(to); k != nil {
		k.add(wire.FieldHeartbeat, h)
		k.bell.Ring()
	}
}

// Revive is for a node that is not heard from in both directions. With retryNow,
// a link that is down dials at once. Without it, one that has been up for long enough
// to have worked is made anew, since its connection may be dead without knowing it.
// So is one to an address that the node has left, in either case.
func (l *Links) Revive(node rangedesc.NodeID, retryNow bool) {
	k := l.link(node)
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	addr, _ := l.roster.Addr(node)
	maybeDead := !retryNow && time.Since(k.since) > 2*dialTimeout
	if k.stream != nil && (addr != k.addr || maybeDead) {
		k.stream.Close()
	}
	if retryNow {
		k.retry.Ring()
	}
}

// Sender is one store's use of the links. It is for one goroutine, except for Snapshot.
type Sender struct {
	*Links
	used map[rangedesc.NodeID]*link // The links with messages since the last Flush.
}

// Sender returns a new sender.
func (l *Links) Sender() *Sender { return &Sender{l, map[rangedesc.NodeID]*link{}} }

// Send queues m until Flush.
func (s *Sender) Send(m *raftgroup.Message) {
	k := s.used[m.To.NodeID]
	if k == nil {
		k = s.link(m.To.NodeID)
		if k == nil {
			return
		}
		s.used[m.To.NodeID] = k
	}
	k.add(wire.FieldRaftMessage, m)
}

// Flush sends what is queued.
func (s *Sender) Flush() {
	for _, k := range s.used {
		k.bell.Ring()
	}
	clear(s.used)
}

// Snapshot opens a snapshot stream. It does not wait for an answer to its
// greeting: a refusal comes as the snapshot's reply.
func (l *Links) Snapshot(ctx context.Context, to rangedesc.NodeID) (wire.Stream, error) {
	if to == l.self {
		near, far := newPipe()
		started := l.tasks.Go(func() {
			serveSnapshot(l.local, far)
			far.Close()
		})
		if !started {
			return nil, base.ErrClosed
		}
		return near, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*dialTimeout) // It may queue behind other streams.
	defer cancel()
	conn, err := l.snapshotConn(ctx, to)
	if err != nil {
		return nil, err
	}
	stream, err := conn.Open(ctx, SnapshotLane)
	if err == nil {
		_ = stream.Send(greeting(l.roster, to, nil)) // The next use of the stream says why it failed.
	}
	return stream, err
}

func (l *Links) snapshotConn(ctx context.Context, to rangedesc.NodeID) (_ Conn, err error) {
	k := l.link(to)
	if k == nil {
		return nil, errors.Newf("%v has no known address", to)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stream == nil {
		return nil, errors.Newf("%v cannot be reached", to)
	}
	if k.snapshots == nil {
		conn, err := l.net.Connect(ctx, k.addr)
		if err != nil {
			return nil, err
		}
		k.snapshots = conn
	}
	return k.snapshots, nil
}

// loopback is the Raft stream from a node to itself.
type loopback struct{ handler Handler }

func (l loopback) Send(frame []byte) error { return deliver(l.handler, nil, frame) }
func (loopback) Recv() ([]byte, error)     { return nil, base.ErrClosed }
func (loopback) Close()                    {}
