package store

import (
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/base"
)

// waveWait is the longest that a wave holds up the next, so that a distant quorum
// or a stuck range costs the others no more than this.
const waveWait = 2 * time.Millisecond

// waves make a store's requests travel together. An entry or a probe costs several
// times what one more request in it does. So while one round's are under way,
// later requests gather, and go as the next wave when that has ended. A request
// that finds nothing under way goes at once. It is the loop's.
type waves struct {
	bell    base.Bell
	timer   *time.Timer
	current *ticket
	began   time.Time
	open    bool // In this round.
	waiting []*Range
}

// ticket counts the batches of one wave that have not ended.
type ticket struct {
	left atomic.Int32
	bell base.Bell
}

func newWaves(bell base.Bell) waves {
	w := waves{bell: bell, timer: time.AfterFunc(waveWait, bell.Ring), current: new(ticket)}
	w.timer.Stop()
	return w
}

// start begins a round, and returns the replicas that may now go.
func (w *waves) start() (released []*Range) {
	if w.open = w.current.left.Load() == 0 || time.Since(w.began) >= waveWait; w.open {
		released, w.waiting, w.began = w.waiting, nil, time.Time{}
	}
	return released
}

// admit reports whether r may go in this round. If not, start returns it later.
func (w *waves) admit(r *Range) bool {
	if !w.open {
		if w.waiting = append(w.waiting, r); len(w.waiting) == 1 {
			w.timer.Reset(waveWait - time.Since(w.began))
		}
	}
	return w.open
}

// join adds a batch to this round's wave. The batch must leave when it ends.
func (w *waves) join() *ticket {
	if w.began.IsZero() {
		w.current, w.began = &ticket{bell: w.bell}, time.Now()
		w.timer.Stop()
	}
	w.current.left.Add(1)
	return w.current
}

// leave is for any goroutine, and does nothing on nil.
func (t *ticket) leave() {
	if t != nil && t.left.Add(-1) == 0 {
		t.bell.Ring()
	}
}
