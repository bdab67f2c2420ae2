package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Space is the size of a disk and how much of it is free, in bytes. It is zero if unknown.
type Space struct{ Capacity, Available uint64 }

// spaceWait is how long Space waits for a measurement.
const spaceWait = time.Second

// freeSpace is the measuring of the disk's space. A store can serve without it, so it has a
// queue of its own, which is not watched.
type freeSpace struct {
	queue queue
	last  atomic.Pointer[Space]

	mu        sync.Mutex
	measuring chan struct{} // Closed when the measurement under way ends. Nil if there is none.
	err       error         // Of the last.
}

// measureSpace starts a measurement unless one is under way. It closes ended when that ends.
func (e *Engine) measureSpace() (ended <-chan struct{}) {
	f := &e.space
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.measuring != nil {
		return f.measuring
	}
	f.measuring = make(chan struct{})
	f.queue.add(func() {
		usage, err := e.disk.MeasureSpace()
		f.last.Store(&Space{Capacity: usage.TotalBytes, Available: usage.AvailBytes})
		f.mu.Lock()
		defer f.mu.Unlock()
		close(f.measuring)
		f.measuring, f.err = nil, err
	})
	return f.measuring
}

// Space measures the disk's space. If that takes over a second, it returns the last measurement.
func (e *Engine) Space(ctx context.Context) (Space, error) {
	select {
	case <-e.measureSpace():
	case <-time.After(spaceWait):
	case <-ctx.Done():
		return Space{}, ctx.Err()
	}
	e.space.mu.Lock()
	defer e.space.mu.Unlock()
	return *e.space.last.Load(), e.space.err
}

// LastSpace returns the last measurement and starts another. It never waits for the disk.
func (e *Engine) LastSpace() Space {
	defer e.measureSpace()
	return *e.space.last.Load()
}
