package memnet

import (
	"context"
	"net"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
)

// PingLane is the Lane with which filters see the answer to a ping.
const PingLane transport.Lane = -1

// Connect implements transport.Network.
func (h *Host) Connect(ctx context.Context, addr string) (transport.Conn, error) {
	name, _, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	err = h.net.lookUp(ctx)
	if err != nil {
		return nil, errors.Wrapf(err, "looking up %s", name)
	}
	c := &conn{host: h, addr: addr, name: name, streams: map[*stream]struct{}{}}
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	h.net.serial++
	c.id = h.net.serial
	h.net.conns[c] = struct{}{}
	return c, nil
}

// lookUp waits for the delay of SetLookupDelay.
func (n *Net) lookUp(ctx context.Context) error {
	n.mu.Lock()
	delay := n.lookup
	n.mu.Unlock()
	if delay == 0 {
		return nil
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type conn struct {
	id         int
	host       *Host
	addr, name string // Of the far end.

	// These are guarded by net.mu.
	far     *Host          // The life that its last stream went to.
	lane    transport.Lane // Of that stream.
	closed  bool
	severed bool
	streams map[*stream]struct{} // The ends that it dialled, until they close.
	changed base.Signal
}

// await waits until ready, which it calls with the net's lock held. It returns false if ctx
// ends or the connection closes first. The caller holds that lock.
func (c *conn) await(ctx context.Context, ready func() bool) bool {
	n := c.host.net
	for !c.closed && ctx.Err() == nil && !ready() {
		changed, own := n.changed.Next(), c.changed.Next()
		n.mu.Unlock()
		select {
		case <-changed:
		case <-own:
		case <-ctx.Done():
		}
		n.mu.Lock()
	}
	return !c.closed && ctx.Err() == nil
}

func (c *conn) Open(ctx context.Context, lane transport.Lane) (wire.Stream, error) {
	n := c.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[c.addr]
	if c.host.dead || c.severed || l != nil && l.host.dead || n.cut[[2]string{c.host.name, c.name}] {
		c.await(ctx, func() bool { return false })
		return nil, errors.Newf("%s does not answer", c.addr)
	}
	if l == nil || l.handle == nil || c.closed {
		return nil, errors.Newf("%s refused the connection", c.addr)
	}
	n.serial++
	c.far, c.lane = l.host, lane
	near, far := &stream{host: c.host, conn: c, lane: lane, id: n.serial}, &stream{host: l.host, listener: l, lane: lane, id: n.serial}
	near.peer, far.peer = far, near
	c.streams[near], c.host.streams[near], l.host.streams[far] = struct{}{}, struct{}{}, struct{}{}
	handle := l.handle
	l.tasks.Go(func() {
		handle(lane, far, true)
		n.mu.Lock()
		defer n.mu.Unlock()
		far.close(true)
	})
	return near, nil
}

// Ping takes a round trip, however full the link is.
func (c *conn) Ping(ctx context.Context) error {
	n := c.host.net
	n.mu.Lock()
	answered := c.await(ctx, c.answers)
	trip := 2 * n.delay(c.host.name, c.name)
	n.mu.Unlock()
	if answered {
		select {
		case <-time.After(trip):
			return nil
		case <-ctx.Done():
		}
	}
	return errors.Newf("%s does not answer", c.addr)
}

func (c *conn) answers() bool {
	n := c.host.net
	answer := &Frame{From: c.name, To: c.host.name, Lane: PingLane, Reply: true, Seq: 1}
	for _, filter := range n.filters {
		filter(answer)
	}
	up := !c.host.dead && c.far != nil && !c.far.dead && !c.severed
	return up && !answer.Lost && !n.cut[[2]string{c.host.name, c.name}] && !n.cut[[2]string{c.name, c.host.name}]
}

func (c *conn) Close() {
	n := c.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	c.closed = true
	delete(n.conns, c)
	c.changed.Raise()
	for s := range c.streams {
		s.close(false)
	}
}
