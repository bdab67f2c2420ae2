package transport

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
)

const (
	// One stream may have this many calls under way, and this many bytes of them.
	// The caller is told to try the rest again.
	maxCalls     = 8192
	maxCallBytes = 256 << 20
	maxCallTime  = 24 * time.Hour
	leaveTimeout = 3 * time.Second
)

// callee is the server's end of a call stream.
type callee struct {
	handler Handler
	isNode  bool // The caller may speak as a node,
	joined  bool // and has the ID of one.
	out     *outbox
	ctx     context.Context // Ends with the stream.
	calls   base.Tasks
	crew    *crew

	mu      sync.Mutex
	running map[uint64]context.CancelFunc
	bytes   int
}

func (s *Server) serveCalls(stream wire.Stream, isNode, joined bool) {
	ctx, end := context.WithCancel(context.Background())
	c := &callee{
		handler: s.handler, isNode: isNode, joined: joined,
		out: newOutbox(), ctx: ctx, crew: newCrew(), running: map[uint64]context.CancelFunc{},
	}
	var parts sync.WaitGroup
	answered := make(chan struct{})
	parts.Go(func() { c.crew.tend(answered) })
	parts.Go(func() {
		// The caller closes the stream once it has read the goodbye.
		if c.out.pump(stream, answered) != nil || stream.Send(wire.Encode(&wire.CallFrame{Goodbye: true})) != nil {
			stream.Close()
		}
	})
	parts.Go(func() {
		defer c.cancelAll()
		defer end()
		for {
			var frame wire.CallFrame
			if wire.Receive(stream, &frame) != nil {
				stream.Close()
				return
			}
			for i := range frame.Requests {
				c.start(&frame.Requests[i])
			}
		}
	})
	select {
	case <-ctx.Done():
	case <-s.leaving.Done():
		defer time.AfterFunc(leaveTimeout, stream.Close).Stop()
	}
	c.calls.Close()
	close(answered)
	parts.Wait()
}

var errNodesOnly = errs.Mark(
	errors.Newf("%w: only a node, with a certificate that it could serve with, may make that call", base.ErrRefused),
	base.ErrInvalidRequest,
)

func (c *callee) permits(req *wire.Request) bool {
	var change wire.RecordChange
	if req.Admin != nil && req.Admin.Record != nil {
		change = *req.Admin.Record
	}
	if req.Kind.NodesOnly() || change.Upgrade != nil {
		return c.isNode && c.joined
	}
	return c.isNode || change.Join == nil
}

func (c *callee) start(req *wire.Request) {
	size := len(req.Payload)
	c.mu.Lock()
	cancel, repeated := c.running[req.Call]
	c.out.calls.Store(int32(len(c.running)))
	full := len(c.running) >= maxCalls || c.bytes >= maxCallBytes
	c.mu.Unlock()
	switch {
	case req.Kind == wire.KindPing:
		c.answer(req, wire.Response{}, nil)
		return
	case req.Kind == wire.KindCancel && repeated:
		cancel()
		return
	case req.Kind == wire.KindCancel || repeated:
		return
	case !c.permits(req):
		c.answer(req, wire.Response{}, errNodesOnly)
		return
	case full:
		c.answer(req, wire.Response{}, errors.Newf("%w: the node has too many calls under way", base.ErrOverloaded))
		return
	case !c.calls.Enter():
		c.answer(req, wire.Response{}, base.ErrNodeClosing)
		return
	}
	// As children of c.ctx, the calls would all contend for its lock.
	ctx, cancel := context.WithTimeout(context.Background(), min(req.Timeout, maxCallTime))
	c.mu.Lock()
	c.running[req.Call], c.bytes = cancel, c.bytes+size
	c.mu.Unlock()
	c.crew.run(func() {
		defer c.calls.Leave()
		resp, err := c.handler.Call(ctx, req)
		c.answer(req, resp, err)
		cancel()
		c.mu.Lock()
		delete(c.running, req.Call)
		c.bytes -= size
		c.mu.Unlock()
	})
}

func (c *callee) cancelAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cancel := range c.running {
		cancel()
	}
}

// answer waits for room, since a goodbye promises that every call that ran was answered.
func (c *callee) answer(req *wire.Request, resp wire.Response, err error) {
	resp.Call, resp.Error = req.Call, wire.EncodeError(err)
	_ = c.out.put(c.ctx, wire.FieldResponse, &resp) // It fails only once the stream has.
}
