package engine

import (
	"context"
	"sync/atomic"
)

// Space is the size of a disk and how much of it is free, in bytes. It is zero if unknown.
type Space struct{ Capacity, Available uint64 }

// freeSpace is the last measurement.
type freeSpace struct {
	last      atomic.Pointer[Space]
	measuring atomic.Bool // LastSpace has queued another.
}

func (e *Engine) measureSpace() error {
	var space Space
	usage, err := e.disk.FS.GetDiskUsage(e.disk.Dir)
	if err == nil {
		space = Space{Capacity: usage.TotalBytes, Available: usage.AvailBytes}
	}
	e.space.last.Store(&space)
	return err
}

// Space measures the disk's space.
func (e *Engine) Space(ctx context.Context) (Space, error) {
	err := e.reader.do(ctx, e.measureSpace)
	return *e.space.last.Load(), err
}

// LastSpace returns the last measurement and queues another. It never waits for the disk.
func (e *Engine) LastSpace() Space {
	last := *e.space.last.Load()
	if e.space.measuring.CompareAndSwap(false, true) {
		e.reader.add(func() {
			_ = e.measureSpace() // Space gives the error to those who need it.
			e.space.measuring.Store(false)
		})
	}
	return last
}
