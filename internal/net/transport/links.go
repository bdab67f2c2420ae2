package transport

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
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
type Links struct {
	net    Network
	roster Roster
	local  Handler
	self   rangedesc.NodeID
	ctx    context.Context
	stop   context.CancelFunc
	tasks  base.Tasks

	mu    sync.RWMutex
	links map[rangedesc.NodeID]*link
}

// link keeps one Raft stream open to a node. What it cannot send, it drops.
type link struct {
	*outbox
	retry base.Bell // Cuts the backoff short.

	mu        sync.Mutex
	stream    wire.Stream
	since     time.Time
	addr      string
	snapshots Conn // Made when first needed, and closed with the stream.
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
	if k = l.links[node]; k == nil {
		k = &link{outbox: newOutbox(), retry: base.NewBell()}
		l.links[node] = k
		l.tasks.Go(func() { l.keep(node, k) })
	}
	return k
}

func (l *Links) keep(node rangedesc.NodeID, k *link) {
	if node == l.self {
		_ = k.pump(loopback{l.local}, l.ctx.Done()) // It cannot fail.
		return
	}
	backoff := retry.Options{InitialBackoff: 20 * time.Millisecond}
	for failures := 1; l.ctx.Err() == nil; failures++ {
		began := time.Now()
		err := l.use(node, k)
		if time.Since(began) > 2*dialTimeout {
			failures = 1
		}
		k.take(nil)
		l.roster.Lost(node, err)
		select {
		case <-time.After(backoff.Backoff(failures)):
		case <-k.retry:
		case <-l.ctx.Done():
		}
	}
}

// use makes a stream and sends on it until it breaks.
func (l *Links) use(node rangedesc.NodeID, k *link) error {
	addr, _ := l.roster.Addr(node)
	stream, peer, err := dial(l.ctx, l.net, l.roster, RaftLane, node, addr)
	if err != nil {
		return err
	}
	k.set(stream, addr)
	defer k.set(nil, "")
	ctx, broke := context.WithCancelCause(l.ctx)
	defer context.AfterFunc(ctx, stream.Close)()
	l.tasks.Go(func() {
		_, err := stream.Recv() // Nothing comes back, but this sees the end at once.
		broke(err)
	})
	k.bell.Ring()
	broke(k.pump(admitted{stream, l.roster, &peer}, ctx.Done()))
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

func (k *link) set(stream wire.Stream, addr string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stream != nil {
		k.stream.Close()
	}
	if k.snapshots != nil {
		k.snapshots.Close()
	}
	k.stream, k.addr, k.since, k.snapshots = stream, addr, time.Now(), nil
}

// Heartbeat sends a heartbeat at once.
func (l *Links) Heartbeat(to rangedesc.NodeID, h *wire.Heartbeat) {
	if k := l.link(to); k != nil {
		k.add(wire.FieldHeartbeat, h)
		k.bell.Ring()
	}
}

// Revive is for a node that is not heard from in both directions. With hopeful,
// a link that is down tries again now. One that has been up for long enough to
// have worked is made anew, since its connection may be dead without knowing it.
func (l *Links) Revive(node rangedesc.NodeID, hopeful bool) {
	k := l.link(node)
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if addr, _ := l.roster.Addr(node); k.stream != nil && (addr != k.addr || !hopeful && time.Since(k.since) > 2*dialTimeout) {
		k.stream.Close()
	}
	if hopeful {
		k.retry.Ring()
	}
}

// Sender is one store's use of the links. It is for one goroutine, except for Snapshot.
type Sender struct {
	*Links
	used map[rangedesc.NodeID]*link
}

// Sender returns a new sender.
func (l *Links) Sender() *Sender { return &Sender{l, map[rangedesc.NodeID]*link{}} }

// Send queues m until Flush.
func (s *Sender) Send(m *wire.RaftMessage) {
	k := s.used[m.To.NodeID]
	if k == nil {
		if k = s.link(m.To.NodeID); k == nil {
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
		if !l.tasks.Go(func() { serveSnapshot(l.local, far); far.Close() }) {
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
