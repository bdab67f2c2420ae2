package transport

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Snapshot opens a snapshot stream. It does not wait for an answer to its
// greeting: a refusal comes as the snapshot's reply. If the connection turns out to have
// died in silence, the error is of class ErrBusy, and another try gets a new one.
func (l *Links) Snapshot(ctx context.Context, to rangedesc.NodeID) (wire.Stream, error) {
	if to == l.self {
		return l.snapshotToSelf()
	}
	k := l.link(to)
	if k == nil {
		return nil, errors.Newf("%v has no known address", to)
	}
	k.mu.Lock()
	route := k.snapshots
	k.mu.Unlock()
	if route == nil {
		return nil, errors.Newf("%v cannot be reached", to)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*dialTimeout) // It may queue behind other streams.
	defer cancel()
	stream, err := route.conn().open(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(greeting(l.roster, to, nil)) // The next use of the stream says why it failed.
	if route.protocol < compressionProtocol {
		return stream, nil
	}
	return compressingStream{Stream: stream, Recycler: memoryOf(stream), distant: l.distant(to)}, nil
}

// distant reports whether a node is in another locality than this one.
func (l *Links) distant(node rangedesc.NodeID) bool {
	here, _ := l.roster.Node(l.self)
	there, _ := l.roster.Node(node)
	return here.Locality != there.Locality
}

func (l *Links) snapshotToSelf() (wire.Stream, error) {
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

// snapshotRoute is the way for snapshots to one node, for as long as its link stays up. It is
// for any goroutine.
type snapshotRoute struct {
	links *Links
	addr  string
	life  context.Context
	// protocol is the newest in the node's greeting. If the node restarts, the link goes down.
	protocol uint32

	mu     sync.Mutex
	latest *snapshotConn
}

// snapshotConn is one connection that snapshots share. A goroutine makes, watches and closes it.
type snapshotConn struct {
	life    context.Context // Ends with the connection, and has the cause.
	ready   chan struct{}   // Closed once conn is set.
	conn    Conn
	streams atomic.Int32 // Open, or being opened.
	alive   *keepAlive
}

// conn returns the connection, and starts to make one if there is none that works.
func (r *snapshotRoute) conn() *snapshotConn {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest != nil && r.latest.life.Err() == nil {
		return r.latest
	}
	life, end := context.WithCancelCause(r.life)
	c := &snapshotConn{life: life, ready: make(chan struct{})}
	c.alive = newKeepAlive(func() bool { return c.streams.Load() > 0 })
	r.links.tasks.Go(func() {
		conn, err := connect(life, r.links.net, r.addr)
		if err != nil {
			end(err)
			return
		}
		defer conn.Close()
		c.conn = conn
		close(c.ready)
		end(c.alive.run(life, conn))
	})
	r.latest = c
	return c
}

func (c *snapshotConn) open(ctx context.Context) (wire.Stream, error) {
	select {
	case <-c.ready:
	case <-c.life.Done():
		return nil, c.explain(context.Cause(c.life))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c.streams.Add(1)
	c.alive.used.Ring()
	leave := sync.OnceFunc(func() { c.streams.Add(-1) })
	stream, err := c.conn.Open(ctx, SnapshotLane)
	if err != nil {
		leave()
		return nil, c.explain(err)
	}
	watched := snapshotStream{Stream: stream, conn: c, leave: leave}
	if recycler, ok := stream.(wire.Recycler); ok {
		return recyclingSnapshotStream{watched, recycler}, nil
	}
	return watched, nil
}

// explain returns err, unless it comes of the connection's silence.
func (c *snapshotConn) explain(err error) error {
	if err != nil && errors.Is(context.Cause(c.life), errSilent) {
		return errs.Mark(errors.Wrap(errSilent, "the connection for snapshots"), base.ErrBusy)
	}
	return err
}

// snapshotStream is a stream of a snapshotConn.
type snapshotStream struct {
	wire.Stream
	conn  *snapshotConn
	leave func()
}

type recyclingSnapshotStream struct {
	snapshotStream
	wire.Recycler
}

func (s snapshotStream) Send(frame []byte) error { return s.conn.explain(s.Stream.Send(frame)) }

func (s snapshotStream) Recv() ([]byte, error) {
	frame, err := s.Stream.Recv()
	return frame, s.conn.explain(err)
}

func (s snapshotStream) Close() {
	s.Stream.Close()
	s.leave()
}
