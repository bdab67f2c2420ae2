package store

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/storage/budget"
)

const (
	// commandCost is what a waiting write is taken to cost beyond its bytes.
	commandCost = 256
	// rangeWriteTime is how much of the state machine's time a range's accepted writes
	// may need, as Tuning.rangeWriteBytes is how much memory.
	rangeWriteTime = time.Second
)

// cost is what writes hold of their range's budget, and of the store's.
type cost struct{ own, store int64 }

// admission decides when a range accepts a write. It is for any goroutine, except where a
// method says that it is the loop's.
type admission struct {
	// own bounds the range's writes until they are applied, and store those of all ranges
	// for as long as they wait for nothing but a quorum's disks. So a range that is slow or
	// stuck holds nothing that others need.
	own, store *semaphore.Weighted
	budget     *budget.Budget // Is told how long writes take.
	ownLimit   int64
	leastCost  atomic.Int64                  // Of own: the machine's time for one command.
	paused     atomic.Pointer[chan struct{}] // Closed when writes may go on. Nil while they may.

	// The loop's: the time that recent commands took to apply, and their number.
	took     time.Duration
	commands int64
}

func (a *admission) init(ownLimit int64, store *semaphore.Weighted, background *budget.Budget) {
	a.budget = background
	a.ownLimit = ownLimit
	a.own = semaphore.NewWeighted(ownLimit)
	a.store = store
}

// acquire waits for room for a write of this size. It takes the store's share last, so that
// the writes of a slow range do not wait in the store's queue, ahead of those of others.
func (a *admission) acquire(ctx context.Context, size int) (cost, error) {
	c := cost{store: min(int64(size+commandCost), a.ownLimit)}
	c.own = max(c.store, a.leastCost.Load())
	if err := a.own.Acquire(ctx, c.own); err != nil {
		return c, err
	}
	err := a.awaitResume(ctx)
	if err == nil {
		err = a.store.Acquire(ctx, c.store)
	}
	if err != nil {
		a.own.Release(c.own)
	}
	return c, err
}

func (a *admission) awaitResume(ctx context.Context) error {
	lifted := a.paused.Load()
	if lifted == nil {
		return nil
	}
	select {
	case <-*lifted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *admission) release(c cost) {
	if c.store > 0 {
		a.store.Release(c.store)
	}
	if c.own > 0 {
		a.own.Release(c.own)
	}
}

// pause holds new writes back, or lets them go. It is the loop's.
func (a *admission) pause(hold bool) {
	switch lifted := a.paused.Load(); {
	case hold && lifted == nil:
		a.paused.Store(new(make(chan struct{})))
	case !hold && lifted != nil:
		a.paused.Store(nil)
		close(*lifted)
	}
}

// noteRun prices writes by how long the last second or so of commands took. It is the loop's.
func (a *admission) noteRun(commands int64, took time.Duration) {
	const mostCommands = 1 << 16 // So that a fast machine's average follows it too.
	if commands == 0 {
		return
	}
	if a.took > rangeWriteTime || a.commands > mostCommands {
		a.took /= 2
		a.commands /= 2
	}
	a.took += took
	a.commands += commands
	each := min(a.took/time.Duration(a.commands), rangeWriteTime)
	a.leastCost.Store(int64(float64(a.ownLimit) * each.Seconds() / rangeWriteTime.Seconds()))
}
