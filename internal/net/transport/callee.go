package transport

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	maxCallTime  = 24 * time.Hour
	leaveTimeout = 3 * time.Second
)

// callee is the server's end of a call stream. One goroutine receives requests and
// starts them, each call runs on a worker, and another goroutine sends the answers.
// serveCalls owns them all, and returns after the last.
type callee struct {
	handler Handler
	isNode  bool // The caller may speak as a node,
	joined  bool // and has the ID of one.
	out     *outbox
	ctx     context.Context // Ends with the stream.
	calls   base.Tasks      // Once it is closed, requests are answered with ErrNodeClosing.
	workers *workerPool

	// mu guards the fields below. Only the receiving goroutine adds to them.
	mu      sync.Mutex
	running map[uint64]context.CancelFunc // By the call's number.
	quota   quota
}

// serveCalls answers the calls on stream, until it ends or the server leaves.
func (s *Server) serveCalls(stream wire.Stream, isNode, joined bool) {
	ctx, end := context.WithCancel(context.Background())
	c := &callee{
		handler: s.handler, isNode: isNode, joined: joined,
		out: newOutbox(), ctx: ctx, workers: newWorkerPool(), running: map[uint64]context.CancelFunc{},
	}
	var goroutines sync.WaitGroup
	answered := make(chan struct{}) // Closed once every call that ran has its answer in the outbox.
	goroutines.Go(func() { c.workers.reap(answered) })
	goroutines.Go(func() { c.sendAnswers(stream, answered) })
	goroutines.Go(func() {
		c.receiveRequests(stream)
		end()
		c.cancelAll()
	})
	select {
	case <-ctx.Done():
	case <-s.leaving.Done():
		timeout := time.AfterFunc(leaveTimeout, stream.Close)
		defer timeout.Stop()
	}
	c.calls.Close()
	close(answered)
	goroutines.Wait()
}

// sendAnswers sends answers until answered is closed, and then a goodbye. The caller
// closes the stream once it has read that.
func (c *callee) sendAnswers(stream wire.Stream, answered <-chan struct{}) {
	err := c.out.pump(stream, answered)
	if err == nil {
		err = stream.Send(wire.Encode(&wire.CallFrame{Goodbye: true}))
	}
	if err != nil {
		stream.Close()
	}
}

// receiveRequests starts each request, until the stream fails.
func (c *callee) receiveRequests(stream wire.Stream) {
	for {
		var frame wire.CallFrame
		if err := wire.Receive(stream, &frame); err != nil {
			stream.Close()
			return
		}
		for i := range frame.Requests {
			c.start(&frame.Requests[i])
		}
	}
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

// start runs req on a worker, or else answers it at once.
func (c *callee) start(req *wire.Request) {
	c.mu.Lock()
	cancel, repeated := c.running[req.Call]
	c.out.calls.Store(int32(len(c.running)))
	c.mu.Unlock()
	switch {
	case req.Kind == wire.KindPing: // Protocol 1 sends these.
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
	}
	entered := c.calls.Enter()
	if !entered {
		c.answer(req, wire.Response{}, base.ErrNodeClosing)
		return
	}
	// As children of c.ctx, the calls would all contend for its lock.
	ctx, cancel := context.WithTimeout(context.Background(), min(req.Timeout, maxCallTime))
	c.mu.Lock()
	ticket, admitted := c.quota.admit(len(req.Payload), func() rangedesc.RangeID { return c.handler.RangeOf(req) })
	if admitted {
		c.running[req.Call] = cancel
	}
	c.mu.Unlock()
	if !admitted {
		defer c.calls.Leave()
		cancel()
		c.answer(req, wire.Response{}, errors.Newf("%w: the node has too many calls under way", base.ErrOverloaded))
		return
	}
	c.workers.run(func() {
		defer c.calls.Leave()
		resp, err := c.handler.Call(ctx, req)
		c.answer(req, resp, err)
		cancel()
		c.mu.Lock()
		delete(c.running, req.Call)
		c.quota.release(ticket)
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
