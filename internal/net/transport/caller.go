package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// A stream with calls under way is pinged each pingEvery that it is silent, and
	// given up after silentPings of them.
	pingEvery   = 500 * time.Millisecond
	silentPings = 6
	// If the last dial failed, a call waits only this long for the next.
	redialWait = 100 * time.Millisecond
	// replyGrace is how long past its own bounds an operation's answer may take.
	replyGrace = time.Second
)

// Target is a node to call. Node is zero if any node at Addr will do.
type Target struct {
	Node rangedesc.NodeID
	Addr string
}

// Caller makes calls, on one stream to each target.
type Caller struct {
	net   Network
	self  Identity
	ctx   context.Context
	stop  context.CancelFunc
	tasks base.Tasks

	mu    sync.RWMutex
	lines map[Target]*line
}

// line is one call stream, from its dial to its end.
type line struct {
	out     *outbox
	suspect bool          // The line before it failed.
	ready   chan struct{} // Closed when the dial has ended.
	peer    wire.Hello
	ctx     context.Context // Ends with the line, and has the cause.
	end     context.CancelCauseFunc
	heard   atomic.Bool
	watch   base.Bell // Rung by the first call that waits.

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan *wire.Response
}

var errGoodbye = errs.Mark(errors.New("the node has closed"), base.ErrNodeClosing)

// NewCaller returns a caller with no streams yet.
func NewCaller(net Network, self Identity) *Caller {
	c := &Caller{net: net, self: self, lines: map[Target]*line{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Close ends every call and stream.
func (c *Caller) Close() {
	c.stop()
	c.tasks.Close()
}

// Greet returns the greeting of a node.
func (c *Caller) Greet(ctx context.Context, to Target) (wire.Hello, error) {
	l, err := c.line(ctx, to)
	if err != nil {
		return wire.Hello{}, err
	}
	return l.peer, nil
}

func (c *Caller) line(ctx context.Context, to Target) (*line, error) {
	c.mu.RLock()
	l := c.lines[to]
	c.mu.RUnlock()
	if l == nil || l.ctx.Err() != nil {
		l = c.redial(to)
	}
	select {
	case <-l.ready:
	default:
		var impatient <-chan time.Time
		if l.suspect {
			impatient = time.After(redialWait)
		}
		select {
		case <-l.ready:
		case <-impatient:
			return nil, unsent(to, errors.New("it does not answer"))
		case <-ctx.Done():
			return nil, unsent(to, ctx.Err())
		}
	}
	if l.ctx.Err() != nil {
		return nil, unsent(to, context.Cause(l.ctx))
	}
	return l, nil
}

func (c *Caller) redial(to Target) *line {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.lines[to]
	if old != nil && old.ctx.Err() == nil {
		return old
	}
	l := &line{out: newOutbox(), ready: make(chan struct{}), watch: base.NewBell(), waiting: map[uint64]chan *wire.Response{}}
	l.suspect = old != nil && !errors.Is(context.Cause(old.ctx), errGoodbye)
	l.ctx, l.end = context.WithCancelCause(c.ctx)
	if !c.tasks.Go(func() { c.run(l, to) }) {
		close(l.ready)
	}
	c.lines[to] = l
	return l
}

func (c *Caller) run(l *line, to Target) {
	stream, peer, err := dial(l.ctx, c.net, c.self, CallLane, to.Node, to.Addr)
	if l.peer = peer; err != nil {
		l.end(err)
		close(l.ready)
		return
	}
	close(l.ready)
	defer stream.Close()
	// If sending fails, so does receiving, after any goodbye.
	c.tasks.Go(func() { _ = l.out.pump(stream, l.ctx.Done()) })
	c.tasks.Go(func() { l.end(l.receive(stream)) })
	l.end(l.watchOver())
}

func (l *line) receive(stream wire.Stream) error {
	for {
		var frame wire.CallFrame
		if err := wire.Receive(stream, &frame); err != nil {
			return err
		}
		l.heard.Store(true)
		l.mu.Lock()
		for i := range frame.Responses {
			resp := &frame.Responses[i]
			if answer := l.waiting[resp.Call]; answer != nil {
				answer <- resp
				delete(l.waiting, resp.Call)
			}
		}
		l.mu.Unlock()
		if frame.Goodbye {
			return errGoodbye
		}
	}
}

// watchOver returns when the far end falls silent on calls that wait for it.
func (l *line) watchOver() error {
	for silent := 0; silent < silentPings; {
		l.mu.Lock()
		idle := len(l.waiting) == 0 && silent == 0
		l.mu.Unlock()
		if idle {
			select {
			case <-l.watch:
			case <-l.ctx.Done():
			}
		}
		select {
		case <-time.After(pingEvery):
		case <-l.ctx.Done():
			return nil
		}
		if silent++; l.heard.Swap(false) {
			silent = 0
		} else if l.out.add(wire.FieldRequest, &wire.Request{Kind: wire.KindPing}) {
			l.out.bell.Ring()
		}
	}
	return errors.New("it has stopped answering")
}

// unsent is the error of a call that did not run. A refusal keeps its classes,
// and so does a reason to try elsewhere. Any other cause is a failure to connect.
func unsent(to Target, why error) error {
	if !errors.Is(why, base.ErrRefused) && !base.Bounced(why) {
		why = errs.Mark(errors.Handled(why), base.ErrUnreachable)
	}
	return errors.Wrapf(why, "cannot reach %s", to.Addr)
}

// Call sends req, whose Call and Timeout it sets, and waits for the answer. ctx
// must have a deadline. A call that did not run is base.Bounced or fails with
// ErrRefused, and one that may have with ErrAmbiguous.
func (c *Caller) Call(ctx context.Context, to Target, req *wire.Request) (wire.Response, error) {
	l, err := c.line(ctx, to)
	if err != nil {
		return wire.Response{}, err
	}
	deadline, _ := ctx.Deadline()
	answer := make(chan *wire.Response, 1)
	l.mu.Lock()
	l.last++
	req.Call, req.Timeout, l.waiting[l.last] = l.last, time.Until(deadline), answer
	l.out.calls.Store(int32(len(l.waiting)))
	if len(l.waiting) == 1 {
		l.watch.Ring()
	}
	l.mu.Unlock()

	if !l.out.add(wire.FieldRequest, req) {
		l.forget(req.Call)
		return wire.Response{}, unsent(to, errors.Newf("%w: too much is waiting to be sent there", base.ErrOverloaded))
	}
	l.out.bell.Ring()
	resp := l.await(ctx, answer)
	if resp == nil && l.ctx.Err() == nil {
		resp = l.abandon(ctx, req, answer)
	}
	switch {
	case resp != nil:
		return *resp, resp.Error.Err()
	case errors.Is(context.Cause(l.ctx), errGoodbye):
		return wire.Response{}, unsent(to, errGoodbye)
	case l.ctx.Err() != nil:
		return wire.Response{}, errors.Newf("%w: lost the connection to %s: %v", base.ErrAmbiguous, to.Addr, context.Cause(l.ctx))
	default:
		return wire.Response{}, errs.Classify(base.ErrAmbiguous, errors.Wrapf(ctx.Err(), "%s did not answer", to.Addr))
	}
}

func (l *line) await(ctx context.Context, answer chan *wire.Response) *wire.Response {
	select {
	case resp := <-answer:
		return resp
	case <-ctx.Done():
	case <-l.ctx.Done():
	}
	if len(answer) > 0 {
		return <-answer
	}
	return nil
}

// abandon stops a call whose context has ended. An operation is still waited
// for, because it rolls back or finishes, and the caller must be told which.
func (l *line) abandon(ctx context.Context, req *wire.Request, answer chan *wire.Response) *wire.Response {
	defer l.forget(req.Call)
	// The far end keeps the deadline itself, and should report it as one.
	if errors.Is(ctx.Err(), context.Canceled) && l.out.add(wire.FieldRequest, &wire.Request{Call: req.Call, Kind: wire.KindCancel}) {
		l.out.bell.Ring()
	}
	if !req.Kind.Operation() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), req.Admin.RollbackTimeout+replyGrace)
	defer cancel()
	return l.await(ctx, answer)
}

func (l *line) forget(call uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.waiting, call)
}
