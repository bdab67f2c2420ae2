package engine

import (
	"context"
	"sync"
	"time"
)

// gauge takes a measurement that a hung disk can hold up, and keeps the last. A store can
// serve without it, so it has a queue of its own, which is not watched. At most one
// measurement is under way, however many callers have given up on it.
type gauge[T any] struct {
	measure func() (T, error)
	queue   queue

	mu        sync.Mutex
	measuring chan struct{} // Closed when the measurement under way ends. Nil if there is none.
	value     T             // Of the last measurement.
	err       error         // Likewise.
}

// start begins a measurement unless one is under way. It closes ended when that ends, or
// at once if the engine has closed.
func (g *gauge[T]) start() (ended <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.measuring != nil {
		return g.measuring
	}
	g.measuring = make(chan struct{})
	queued := g.queue.add(g.run)
	if !queued {
		close(g.measuring)
	}
	return g.measuring
}

func (g *gauge[T]) run() {
	value, err := g.measure()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.value, g.err = value, err
	close(g.measuring)
	g.measuring = nil
}

func (g *gauge[T]) last() (T, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.value, g.err
}

// read measures. If that takes longer than wait, it returns the last measurement.
func (g *gauge[T]) read(ctx context.Context, wait time.Duration) (T, error) {
	select {
	case <-g.start():
	case <-time.After(wait):
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
	return g.last()
}
