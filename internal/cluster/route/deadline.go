package route

import (
	"context"
	"sync/atomic"
	"time"
)

// bound gives ctx the deadline of a request.
func bound(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, has := ctx.Deadline()
	switch {
	case !has:
		return context.WithTimeout(ctx, RequestTimeout)
	case time.Until(deadline) > maxRequestTimeout:
		return context.WithTimeout(ctx, maxRequestTimeout)
	default:
		return ctx, func() {}
	}
}

// deadlines lets reads and writes that begin together share a timer, if their contexts
// can never end. Each keeps its own values. A timer for each would cost a small read a
// quarter of its speed. It is for any goroutine.
type deadlines struct{ current atomic.Pointer[timer] }

// shareFor is how long after a timer starts requests may still join it.
const shareFor = 10 * time.Millisecond

type timer struct {
	context.Context
	started time.Time
	stop    context.CancelFunc // Never called, since its requests may need all their time.
}

// bound is the function bound, but cheaper for a context that can never end.
func (d *deadlines) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Done() != nil {
		return bound(ctx)
	}
	return &timed{timer: d.timer(), caller: ctx}, func() {}
}

func (d *deadlines) timer() *timer {
	t := d.current.Load()
	if t == nil || time.Since(t.started) > shareFor {
		t = &timer{started: time.Now()}
		t.Context, t.stop = context.WithTimeout(context.Background(), RequestTimeout)
		d.current.Store(t)
	}
	return t
}

// timed is a context with a timer's deadline and a caller's values.
type timed struct {
	*timer
	caller context.Context
}

func (c *timed) Value(key any) any {
	if value := c.caller.Value(key); value != nil {
		return value
	}
	return c.timer.Value(key) // Package context finds what ends c this way.
}
