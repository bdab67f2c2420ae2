package main

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// A pool runs at most this many calls at once, with this many bytes between them.
const (
	poolCalls = 128
	poolBytes = 16 << 20
)

// pool runs calls concurrently until one fails.
type pool struct {
	ctx   context.Context
	calls *errgroup.Group
	room  *semaphore.Weighted
}

func newPool(ctx context.Context) pool {
	calls, ctx := errgroup.WithContext(ctx)
	return pool{ctx, calls, semaphore.NewWeighted(poolBytes)}
}

// start waits for room, and starts a call that holds size bytes. One that is larger
// than the pool runs alone.
func (p pool) start(size int, call func(context.Context) error) error {
	weight := int64(min(max(size, poolBytes/poolCalls), poolBytes))
	if err := p.room.Acquire(p.ctx, weight); err != nil {
		return err
	}
	p.calls.Go(func() error {
		defer p.room.Release(weight)
		return call(p.ctx)
	})
	return nil
}

// wait returns the first error of a call, or else that of whoever started them.
func (p pool) wait(startErr error) error { return cmp.Or(p.calls.Wait(), startErr) }
