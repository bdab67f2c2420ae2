package disk

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/retry"
)

const (
	// mostCompactions bounds the files and the memory that one disk's compactions hold.
	mostCompactions = 8
	// sublevelsPerCompaction is the depth of level 0 that calls for one more compaction. So
	// all of them are running before writes have to wait.
	sublevelsPerCompaction = throttleSublevels / mostCompactions
)

// compactionsFor returns how many compactions each of so many disks may run at once. Half
// of the cores are left for requests.
func compactionsFor(cores, disks int) int {
	return min(max(cores/2/max(disks, 1), 1), mostCompactions)
}

// LimitCompactions lets at most n compactions run at once, or lifts the limit if n is not
// positive. Those under way run to their ends. The limit does not hold while writes wait
// for compactions, since it would only make them wait longer. It never blocks.
func (d *Disk) LimitCompactions(n int) { d.compactor.setLimit(n) }

// compactor is a pebble.CompactionScheduler. It runs as many compactions as Pebble's backlog
// calls for, within the store's limit, and pauses after one has failed. Pebble would pick a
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
	db       pebble.DBForCompaction // Nil until Register.
	running  int                    // How many compactions are under way, or are being offered.
	between  bool                   // One has ended, and the next has yet to be offered.
	limit    int                    // That of LimitCompactions, if it is positive.
	urgent   bool                   // Writes are waiting, so limit does not hold.
	failures int                    // How many compactions in a row have failed.
	resumeAt time.Time              // None starts before this.
}

func newCompactor() *compactor {
	c := &compactor{bell: base.NewBell()}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Register implements pebble.CompactionScheduler.
func (c *compactor) Register(_ int, db pebble.DBForCompaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.db = db
	c.runner.Go(func() { c.run(db) })
}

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
func (c *compactor) UpdateGetAllowedWithoutPermission() { c.bell.Ring() }

// Started implements pebble.CompactionGrantHandle.
func (*compactor) Started() {}

// MeasureCPU implements pebble.CompactionGrantHandle.
func (*compactor) MeasureCPU(pebble.CompactionGoroutineKind) {}

// CumulativeStats implements pebble.CompactionGrantHandle.
func (*compactor) CumulativeStats(pebble.CompactionGrantHandleStats) {}

// Done implements pebble.CompactionGrantHandle.
func (c *compactor) Done() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running--
	c.between = true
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
		if pause := c.offer(db); pause > 0 {
			resumed = time.After(pause)
		}
		c.changed.Raise()
	}
}

// offer starts compactions until Pebble has no more, or no more may run. If a pause is what
// forbids them, it returns what is left of the pause.
func (c *compactor) offer(db pebble.DBForCompaction) time.Duration {
	for {
		granted, pause := c.grant()
		if !granted {
			return pause
		}
		if !db.Schedule(c) {
			c.giveBack()
			return 0
		}
	}
}

// grant takes the right to run a compaction. If a pause forbids that, it returns what
// is left of the pause.
func (c *compactor) grant() (granted bool, pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pause = time.Until(c.resumeAt)
	if c.running >= c.allowed() || pause > 0 || c.ctx.Err() != nil {
		return false, pause
	}
	c.running++
	c.between = false
	return true, 0
}

// giveBack undoes a grant that Pebble had no use for.
func (c *compactor) giveBack() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running--
}

// allowed returns how many compactions may run at once. The caller holds mu.
func (c *compactor) allowed() int {
	if c.db == nil || c.failures > 0 { // One is enough to learn whether the damage is still there.
		return 1
	}
	wanted := max(c.db.GetAllowedWithoutPermission(), 1)
	if c.limit > 0 && !c.urgent {
		return min(wanted, c.limit)
	}
	return wanted
}

func (c *compactor) setLimit(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n != c.limit {
		c.limit = n
		c.bell.Ring()
	}
}

func (c *compactor) setUrgent(urgent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if urgent != c.urgent {
		c.urgent = urgent
		c.bell.Ring()
	}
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
	return (c.running > 0 || c.between) && c.failures == 0
}
