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
	// If the last dial failed, a call waits only redialWait for the next. On a long link it waits
	// until that dial has had twice as long as the last that worked, up to mostRedialWait.
	redialWait     = 100 * time.Millisecond
	mostRedialWait = 2 * time.Second
	// replyGrace is how long past its own bounds an operation's answer may take.
	replyGrace = time.Second
)

// Target is a node to call. Node is zero if any node at Addr will do.
type Target struct {
	Node rangedesc.NodeID
	Addr string
}

// Caller makes calls, on one stream to each target. It is safe for concurrent use.
// It owns the streams and their goroutines, and Close ends them.
type Caller struct {
	net   Network
	self  Identity
	ctx   context.Context // Ends on Close.
	stop  context.CancelFunc
	tasks base.Tasks

	mu sync.RWMutex
	// streams has the latest to each target, even if it has ended. Guarded by mu.
	streams map[Target]*callStream
}

// callStream is one call stream, from its dial to its end. It is never dialled again.
// Three goroutines serve it: one sends, one receives, and one checks that the far end
// still answers.
type callStream struct {
	out      *outbox
	began    time.Time
	suspect  bool            // The stream before it failed.
	overdue  time.Time       // If it is suspect, when the dial should have ended.
	dialTime time.Duration   // Of the last dial to this target that worked. It may change until ready is closed.
	ready    chan struct{}   // Closed when the dial has ended.
	peer     wire.Hello      // Set before ready is closed.
	ctx      context.Context // Ends with the stream, and has the cause.
	end      context.CancelCauseFunc
	alive    *keepAlive

	// mu guards the fields below.
	mu       sync.Mutex
	lastCall uint64 // The number of the latest call.
	// waiting has a channel for each unanswered call, by number. Each has room for its
	// one answer, so the receiver never blocks.
	waiting map[uint64]chan *wire.Response
}

var errGoodbye = errs.Mark(errors.New("the node has closed"), base.ErrNodeClosing)

// NewCaller returns a caller with no streams yet.
func NewCaller(net Network, self Identity) *Caller {
	c := &Caller{net: net, self: self, streams: map[Target]*callStream{}}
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
	s, err := c.stream(ctx, to)
	if err != nil {
		return wire.Hello{}, err
	}
	return s.peer, nil
}

// Reach is the state of the way to a target, from best to worst.
type Reach int

// The states.
const (
	Open    Reach = iota // A call would go at once.
	Untried              // It would wait for a dial, or for a ping.
	Failing              // The last stream failed, and no other has been made.
)

// Reach returns the state of the way to a target. It starts nothing.
func (c *Caller) Reach(to Target) Reach {
	switch s := c.latest(to); {
	case s == nil:
		return Untried
	case s.ctx.Err() != nil || s.suspect && !s.dialled():
		return Failing
	case s.dialled() && s.alive.doubt.Load() == nil:
		return Open
	default:
		return Untried
	}
}

// Dialling returns for how long a dial to a target has been under way, or zero if none is.
func (c *Caller) Dialling(to Target) time.Duration {
	if s := c.latest(to); s != nil && !s.dialled() {
		return time.Since(s.began)
	}
	return 0
}

func (c *Caller) latest(to Target) *callStream {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.streams[to]
}

func (s *callStream) dialled() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// stream returns a stream to a target that is known to work. It dials if there is none, and
// the dial goes on even if ctx ends. A stream that has been idle is tested first, since a
// write that is sent into a dead one is left in doubt.
func (c *Caller) stream(ctx context.Context, to Target) (*callStream, error) {
	s := c.latest(to)
	if s == nil || s.ctx.Err() != nil {
		s = c.redial(to)
	}
	var timeout <-chan time.Time
	usable := s.alive.trusted()
	if !s.dialled() {
		usable = s.ready
		if s.suspect {
			timeout = time.After(max(redialWait, time.Until(s.overdue)))
		}
	}
	if usable != nil {
		select {
		case <-usable:
		case <-s.ctx.Done():
		case <-timeout:
			return nil, unsent(to, errors.New("it does not answer"))
		case <-ctx.Done():
			return nil, unsent(to, ctx.Err())
		}
	}
	if s.ctx.Err() != nil {
		return nil, unsent(to, context.Cause(s.ctx))
	}
	return s, nil
}

// redial starts a new stream to a target, unless another call just has.
func (c *Caller) redial(to Target) *callStream {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.streams[to]
	if old != nil && old.ctx.Err() == nil {
		return old
	}
	s := &callStream{out: newOutbox(), began: time.Now(), ready: make(chan struct{}), waiting: map[uint64]chan *wire.Response{}}
	s.alive = newKeepAlive(s.awaited)
	s.suspect = old != nil && !errors.Is(context.Cause(old.ctx), errGoodbye)
	if old != nil && old.dialled() {
		s.dialTime = old.dialTime
		s.overdue = time.Now().Add(min(2*s.dialTime, mostRedialWait))
	}
	s.ctx, s.end = context.WithCancelCause(c.ctx)
	started := c.tasks.Go(func() { c.run(s, to) })
	if !started {
		close(s.ready)
	}
	c.streams[to] = s
	return s
}

// run dials, and serves the stream until it ends.
func (c *Caller) run(s *callStream, to Target) {
	stream, peer, err := dial(s.ctx, c.net, c.self, CallLane, to.Node, to.Addr)
	s.peer = peer
	if err != nil {
		s.end(err)
		close(s.ready)
		return
	}
	s.dialTime = time.Since(s.began)
	close(s.ready)
	defer stream.Close()
	// If sending fails, so does receiving, after any goodbye.
	c.tasks.Go(func() { _ = s.out.pump(stream, s.ctx.Done()) })
	c.tasks.Go(func() { s.end(s.receive(stream)) })
	s.end(s.alive.run(s.ctx, stream.conn))
}

func (s *callStream) receive(stream wire.Stream) error {
	for {
		var frame wire.CallFrame
		if err := wire.Receive(stream, &frame); err != nil {
			return err
		}
		s.alive.heard.Store(true)
		s.mu.Lock()
		for i := range frame.Responses {
			resp := &frame.Responses[i]
			if answer := s.waiting[resp.Call]; answer != nil {
				answer <- resp
				delete(s.waiting, resp.Call)
			}
		}
		s.mu.Unlock()
		if frame.Goodbye {
			return errGoodbye
		}
	}
}

// awaited reports whether any call waits for an answer.
func (s *callStream) awaited() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting) > 0
}

// unsent is the error of a call that did not run. A refusal keeps its classes,
// and so does a reason to try elsewhere. Any other cause is a failure to connect.
func unsent(to Target, why error) error {
	if !errors.Is(why, base.ErrRefused) && !base.Bounced(why) {
		why = errs.Mark(errs.Handled(why), base.ErrUnreachable)
	}
	return errs.Wrapf(why, "cannot reach %s", to.Addr)
}

// Call sends req, whose Call and Timeout it sets, and waits for the answer. ctx
// must have a deadline. A call that did not run is base.Bounced or fails with
// ErrRefused, and one that may have with ErrAmbiguous.
func (c *Caller) Call(ctx context.Context, to Target, req *wire.Request) (wire.Response, error) {
	s, err := c.stream(ctx, to)
	if err != nil {
		return wire.Response{}, err
	}
	deadline, _ := ctx.Deadline()
	answer := make(chan *wire.Response, 1)
	s.mu.Lock()
	s.lastCall++
	req.Call = s.lastCall
	req.Timeout = time.Until(deadline)
	s.waiting[req.Call] = answer
	s.out.calls.Store(int32(len(s.waiting)))
	if len(s.waiting) == 1 {
		s.alive.used.Ring()
	}
	s.mu.Unlock()

	posted := s.out.post(wire.FieldRequest, req)
	if !posted {
		s.forget(req.Call)
		return wire.Response{}, unsent(to, errors.Newf("%w: too much is waiting to be sent there", base.ErrOverloaded))
	}
	resp := s.await(ctx, answer)
	if resp == nil && s.ctx.Err() == nil {
		resp = s.abandon(ctx, req, answer)
	}
	switch {
	case resp != nil:
		return *resp, resp.Error.Err()
	case errors.Is(context.Cause(s.ctx), errGoodbye):
		return wire.Response{}, unsent(to, errGoodbye)
	case s.ctx.Err() != nil:
		return wire.Response{}, errs.Errorf("%w: lost the connection to %s: %v", base.ErrAmbiguous, to.Addr, context.Cause(s.ctx))
	default:
		return wire.Response{}, errs.Classify(base.ErrAmbiguous, errs.Wrapf(ctx.Err(), "%s did not answer", to.Addr))
	}
}

// await returns the answer, or nil if ctx or the stream ends without one.
func (s *callStream) await(ctx context.Context, answer chan *wire.Response) *wire.Response {
	select {
	case resp := <-answer:
		return resp
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	if len(answer) > 0 {
		return <-answer
	}
	return nil
}

// abandon stops a call whose context has ended. An operation is still waited
// for, because it rolls back or finishes, and the caller must be told which.
func (s *callStream) abandon(ctx context.Context, req *wire.Request, answer chan *wire.Response) *wire.Response {
	defer s.forget(req.Call)
	// The far end keeps the deadline itself, and should report it as one.
	if errors.Is(ctx.Err(), context.Canceled) {
		s.out.post(wire.FieldRequest, &wire.Request{Call: req.Call, Kind: wire.KindCancel})
	}
	if !req.Kind.Operation() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), req.Admin.RollbackTimeout+replyGrace)
	defer cancel()
	return s.await(ctx, answer)
}

func (s *callStream) forget(call uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waiting, call)
}
