package raftgroup

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica"
)

const (
	// callTimeout is the deadline of a caller that has none.
	callTimeout = 30 * time.Second
	// callBytes bounds a range's unanswered calls, at the cost that a queue would count.
	// It leaves half of the worker's queue for the driver's own work.
	callBytes = queueBytes / 2
)

// call is a caller's request to a worker, and its answer.
type call struct {
	// claimed is set by whichever comes first: the worker as it does something that
	// cannot be undone, or the caller as it gives up.
	claimed atomic.Bool
	release func()        // Gives back the call's room.
	done    chan struct{} // Closed once result and err are set.
	result  []byte
	err     error
}

func (c *call) claim() bool { return c.claimed.CompareAndSwap(false, true) }

// answer is called once, on the worker's goroutine, even if the caller has left.
func (c *call) answer(result []byte, err error) {
	c.result, c.err = result, err
	c.release()
	close(c.done)
}

// bound returns a context that has a deadline, and that also ends when the Host closes.
func (h *Host) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	var cancel context.CancelFunc
	if _, has := ctx.Deadline(); has {
		ctx, cancel = context.WithCancel(ctx)
	} else {
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
	}
	stop := context.AfterFunc(h.life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// whyEnded says why a context from bound has ended, for a call that did nothing.
func (h *Host) whyEnded(ctx context.Context) error {
	if h.life.Err() != nil {
		return h.errClosed()
	}
	return ctx.Err()
}

// submit waits for room for a call of this size, and has start run on the worker's
// goroutine. ctx is from bound.
func (w *worker) submit(ctx context.Context, size int, start func(*call)) (*call, error) {
	if w.room.Acquire(ctx, cost(size)) != nil {
		return nil, w.host.whyEnded(ctx)
	}
	c := &call{release: func() { w.room.Release(cost(size)) }, done: make(chan struct{})}
	if !w.posted.push(func() { start(c) }, 0) {
		c.release()
		return nil, errors.Newf("%w: %v has too much work waiting", replica.ErrBusy, w.id)
	}
	w.unpark()
	return c, nil
}

// wait returns a call's answer. If ctx ends first, the error is ErrAmbiguous if the
// worker has claimed the call, and otherwise the worker never will.
func (w *worker) wait(ctx context.Context, c *call) ([]byte, error) {
	select {
	case <-c.done:
		return c.result, c.err
	case <-ctx.Done():
	}
	if c.claim() {
		return nil, w.host.whyEnded(ctx)
	}
	select {
	case <-c.done:
		return c.result, c.err
	default:
		return nil, errs.Classify(replica.ErrAmbiguous, ctx.Err())
	}
}

// request is submit and then wait, for any context.
func (w *worker) request(ctx context.Context, size int, start func(*call)) ([]byte, error) {
	ctx, cancel := w.host.bound(ctx)
	defer cancel()
	c, err := w.submit(ctx, size, start)
	if err != nil {
		return nil, err
	}
	return w.wait(ctx, c)
}

// do runs work on the worker's goroutine, and returns its error.
func (w *worker) do(ctx context.Context, work func() error) error {
	_, err := w.request(ctx, 0, atOnce(work))
	return err
}

// atOnce starts a call that work answers, unless its caller has left.
func atOnce(work func() error) func(*call) {
	return func(c *call) {
		var err error
		if c.claim() {
			err = work()
		}
		c.answer(nil, err)
	}
}
