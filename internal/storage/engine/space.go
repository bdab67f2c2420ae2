package engine

import (
	"context"
	"time"
)

// Space is the size of a disk and how much of it is free, in bytes. It is zero if unknown.
type Space struct{ Capacity, Available uint64 }

// spaceWait is how long Space waits for a measurement.
const spaceWait = time.Second

func (e *Engine) measureSpace() (Space, error) {
	usage, err := e.disk.MeasureSpace()
	return Space{Capacity: usage.TotalBytes, Available: usage.AvailBytes}, err
}

// Space measures the disk's space. If that takes over a second, it returns the last measurement.
func (e *Engine) Space(ctx context.Context) (Space, error) { return e.space.read(ctx, spaceWait) }

// LastSpace returns the last measurement and starts another. It never waits for the disk.
func (e *Engine) LastSpace() Space {
	space, _ := e.space.last() // After an error it is unknown.
	e.space.start()
	return space
}
