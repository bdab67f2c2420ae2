package engine

import (
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/base"
)

// StallAfter is how long an operation may take before the engine counts as stalled.
const StallAfter = 5 * time.Second

// watchdog counts the operations that are overdue. The count is briefly negative if an
// operation ends just as its timer fires.
type watchdog struct {
	overdue atomic.Int32
	bell    base.Bell // Rings when the count changes.
}

func (w *watchdog) bark() {
	w.overdue.Add(1)
	w.bell.Ring()
}

func (w *watchdog) recovered() {
	w.overdue.Add(-1)
	w.bell.Ring()
}

// Watch times one goroutine's operations, one at a time. A nil Watch does nothing.
type Watch struct {
	watchdog *watchdog
	timer    *time.Timer
}

// NewWatch returns a watch whose overdue operations count as the engine's.
func (e *Engine) NewWatch() *Watch {
	w := &Watch{watchdog: e.watchdog, timer: time.AfterFunc(StallAfter, e.watchdog.bark)}
	w.timer.Stop()
	return w
}

// Start says that an operation begins.
func (w *Watch) Start() {
	if w != nil {
		w.timer.Reset(StallAfter)
	}
}

// Stop says that it has ended.
func (w *Watch) Stop() {
	if w != nil && !w.timer.Stop() {
		w.watchdog.recovered()
	}
}
