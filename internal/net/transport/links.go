package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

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
	Node(node rangedesc.NodeID) (info wire.NodeInfo, known bool)
	// Lost says that the link to a node has broken or could not be made.
	Lost(node rangedesc.NodeID, why error)
}

// Links are a node's Raft and snapshot lanes to the other nodes, and to itself.
// They are safe for concurrent use. Close ends their goroutines.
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

// link keeps two Raft streams open to a node. What it cannot send, it drops.
type link struct {
	// control has the heartbeats and all else that is small and may overtake. Its stream
	// decides whether the link is up. data has the entries, and lives only while that does.
	control, data *outbox
	retry         base.Bell   // Cuts the backoff short.
	used          atomic.Bool // Raft has sent on it since Used last asked.

	// mu guards the fields below. Only the link's goroutine replaces the stream, but
	// any may close it.
	mu        sync.Mutex
	stream    wire.Stream    // That of control. Nil while the link is down.
	since     time.Time      // When it was made.
	addr      string         // Where it was dialled.
	snapshots *snapshotRoute // Likewise nil.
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
		k = &link{control: newOutbox(), data: newOutbox(), retry: base.NewBell()}
		if node == l.self {
			k.data = k.control
		}
		l.links[node] = k
		l.tasks.Go(func() { l.maintain(node, k) })
	}
	return k
}

// maintain is a link's goroutine. It makes one stream after another, until Close.
func (l *Links) maintain(node rangedesc.NodeID, k *link) {
	if node == l.self {
		_ = k.control.pump(loopback{l.local}, l.ctx.Done()) // It cannot fail.
		return
	}
	backoff := retry.Options{InitialBackoff: 20 * time.Millisecond}
	for failures := 1; l.ctx.Err() == nil; failures++ {
		began := time.Now()
		err := l.connectAndSend(node, k)
		if time.Since(began) > 2*dialTimeout {
			failures = 1
		}
		k.control.take(nil) // Raft sends again what it still needs.
		k.data.take(nil)
		l.roster.Lost(node, err)
		select {
		case <-time.After(backoff.Backoff(failures)):
		case <-k.retry:
		case <-l.ctx.Done():
		}
	}
}

// connectAndSend brings the link up, and sends on it until its control stream breaks.
func (l *Links) connectAndSend(node rangedesc.NodeID, k *link) error {
	addr, _ := l.roster.Addr(node)
	stream, peer, err := dial(l.ctx, l.net, l.roster, RaftLane, node, addr)
	if err != nil {
		return err
	}
	var sendingData sync.WaitGroup
	defer sendingData.Wait()
	up, down := context.WithCancel(l.ctx)
	defer down()
	k.set(stream, addr, &snapshotRoute{links: l, addr: addr, life: up, protocol: peer.Newest})
	defer k.set(nil, "", nil)
	sendingData.Go(func() { l.sendData(up, node, addr, k.data) })
	return l.send(up, stream, &peer, k.control)
}

// sendData sends a link's entries on one stream after another, until ctx ends. No heartbeat
// shows whether such a stream works, so it is pinged.
func (l *Links) sendData(ctx context.Context, node rangedesc.NodeID, addr string, out *outbox) {
	for range (retry.Options{InitialBackoff: 20 * time.Millisecond}).Attempts(ctx) {
		stream, peer, err := dial(ctx, l.net, l.roster, RaftLane, node, addr)
		if err == nil {
			life, end := context.WithCancel(ctx)
			watched := newWatchedStream(stream)
			l.tasks.Go(func() {
				_ = watched.alive.run(life, stream.conn) // However it ends, the stream must.
				end()
			})
			_ = l.send(life, watched, &peer, out) // Likewise, another stream follows.
			end()
		}
		out.take(nil)
	}
}

// send sends an outbox on a stream until that breaks or ctx ends, and closes the stream.
func (l *Links) send(ctx context.Context, stream wire.Stream, peer *wire.Hello, out *outbox) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	l.tasks.Go(func() {
		_, err := stream.Recv() // Nothing comes back, but this sees the end at once.
		cancel(err)
	})
	out.bell.Ring()
	cancel(out.pump(admitted{stream, l.roster, peer}, ctx.Done()))
	return context.Cause(ctx)
}

// watchedStream is a stream that gets no answers, with a keepAlive for what it has sent.
type watchedStream struct {
	wire.Stream
	alive *keepAlive
	sent  atomic.Bool // Since alive last asked.
}

func newWatchedStream(s wire.Stream) *watchedStream {
	w := &watchedStream{Stream: s}
	w.alive = newKeepAlive(func() bool { return w.sent.Swap(false) })
	return w
}

func (w *watchedStream) Send(frame []byte) error {
	if !w.sent.Swap(true) {
		w.alive.used.Ring()
	}
	return w.Stream.Send(frame)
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

func (k *link) set(stream wire.Stream, addr string, snapshots *snapshotRoute) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stream = stream
	k.addr = addr
	k.since = time.Now()
	k.snapshots = snapshots
}

// Heartbeat sends a heartbeat at once.
func (l *Links) Heartbeat(to rangedesc.NodeID, h *wire.Heartbeat) {
	if k := l.link(to); k != nil {
		k.control.post(wire.FieldHeartbeat, h)
	}
}

// Used reports whether Raft has sent a node anything since the last call.
func (l *Links) Used(node rangedesc.NodeID) bool {
	k := l.link(node)
	return k != nil && k.used.Swap(false)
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
	used map[rangedesc.NodeID]usedLink
}

// usedLink says which of a link's outboxes have been given messages since the last Flush.
type usedLink struct {
	link          *link
	control, data bool
}

// Sender returns a new sender.
func (l *Links) Sender() *Sender { return &Sender{l, map[rangedesc.NodeID]usedLink{}} }

// Send queues m until Flush.
func (s *Sender) Send(m *raftgroup.Message) {
	u := s.used[m.To.NodeID]
	if u.link == nil {
		u.link = s.link(m.To.NodeID)
		if u.link == nil {
			return
		}
	}
	if m.MayOvertake() {
		u.control = true
		u.link.control.add(wire.FieldRaftMessage, m)
	} else {
		u.data = true
		u.link.data.add(wire.FieldRaftMessage, m)
	}
	s.used[m.To.NodeID] = u
}

// Flush sends what is queued.
func (s *Sender) Flush() {
	for _, u := range s.used {
		u.link.used.Store(true)
		if u.control {
			u.link.control.bell.Ring()
		}
		if u.data {
			u.link.data.bell.Ring()
		}
	}
	clear(s.used)
}

// loopback is the Raft stream from a node to itself.
type loopback struct{ handler Handler }

func (l loopback) Send(frame []byte) error { return deliver(l.handler, nil, frame) }
func (loopback) Recv() ([]byte, error)     { return nil, base.ErrClosed }
func (loopback) Close()                    {}
