package disk

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/retry"
)

// compactor is a pebble.CompactionScheduler that runs one compaction at a time, as
// Pebble's own does by default, and pauses after one has failed. Pebble would pick a
// damaged table of level 0 again at once, for ever.
//
// Pebble asks once for each compaction. After a refusal it asks no more, and waits for a
// call of Schedule. A goroutine makes that call, since it needs Pebble's lock, which
// Pebble holds when it calls most of these methods.
type compactor struct {
	bell    base.Bell   // Has the goroutine offer Pebble a compaction.
	changed base.Signal // Raised after each offer, when working may have changed.
	ctx     context.Context
	stop    context.CancelFunc
	runner  sync.WaitGroup

	mu       sync.Mutex
	state    compactorState
	failures int       // How many compactions in a row have failed.
	resumeAt time.Time // None starts before this.
}

type compactorState int

const (
	compactorIdle    compactorState = iota
	compactorRunning                // A compaction is under way, or is being offered.
	compactorBetween                // One has ended, and the next has yet to be offered.
)

func newCompactor() *compactor {
	c := &compactor{bell: base.NewBell()}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Register implements pebble.CompactionScheduler.
func (c *compactor) Register(_ int, db pebble.DBForCompaction) { c.runner.Go(func() { c.run(db) }) }

// Unregister implements pebble.CompactionScheduler. Further calls do nothing.
func (c *compactor) Unregister() {
	c.stop()
	c.runner.Wait()
}

// TrySchedule implements pebble.CompactionScheduler.
func (c *compactor) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	granted, _ := c.grant()
	if !granted {
		c.bell.Ring()
		return false, nil
	}
	return true, c
}

// UpdateGetAllowedWithoutPermission implements pebble.CompactionScheduler.
func (*compactor) UpdateGetAllowedWithoutPermission() {}

// Started implements pebble.CompactionGrantHandle.
func (*compactor) Started() {}

// MeasureCPU implements pebble.CompactionGrantHandle.
func (*compactor) MeasureCPU(pebble.CompactionGoroutineKind) {}

// CumulativeStats implements pebble.CompactionGrantHandle.
func (*compactor) CumulativeStats(pebble.CompactionGrantHandleStats) {}

// Done implements pebble.CompactionGrantHandle.
func (c *compactor) Done() {
	c.setState(compactorBetween)
	c.bell.Ring()
}

func (c *compactor) run(db pebble.DBForCompaction) {
	var resumed <-chan time.Time
	for {
		select {
		case <-c.bell:
		case <-resumed:
		case <-c.ctx.Done():
			return
		}
		granted, pause := c.grant()
		if pause > 0 {
			resumed = time.After(pause)
		}
		if granted && !db.Schedule(c) {
			c.setState(compactorIdle)
		}
		c.changed.Raise()
	}
}

// grant takes the right to run a compaction. If a pause forbids that, it returns what
// is left of the pause.
func (c *compactor) grant() (granted bool, pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pause = time.Until(c.resumeAt)
	if c.state == compactorRunning || pause > 0 || c.ctx.Err() != nil {
		return false, pause
	}
	c.state = compactorRunning
	return true, 0
}

func (c *compactor) setState(state compactorState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
}

// pause follows a compaction that failed.
func (c *compactor) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures++
	c.resumeAt = time.Now().Add(retry.Options{InitialBackoff: time.Second, MaxBackoff: time.Minute}.Backoff(c.failures))
}

// resume follows a compaction that succeeded, or the removal of damage.
func (c *compactor) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures = 0
	c.resumeAt = time.Time{}
	c.bell.Ring()
}

// working reports whether compactions are under way and succeeding, so that it is of
// use to wait for them.
func (c *compactor) working() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state != compactorIdle && c.failures == 0
}
