package store

import (
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/base"
)

// waveWait is the longest that a wave holds up the next, so that a distant quorum
// or a stuck range costs the others no more than this.
const waveWait = 2 * time.Millisecond

// crowd is how many writes in one wave make reads wait for its end too. A few writers never delay a read.
const crowd = 16

// waves make a store's requests travel together. An entry or a probe costs several
// times what one more request in it does. So while one round's are under way,
// later requests gather, and go as the next wave when that has ended. A request
// that finds nothing under way goes at once. The loop owns it.
type waves struct {
	bell    base.Bell   // The loop's.
	timer   *time.Timer // Rings it at waveWait, if any member is waiting.
	current *wave
	began   time.Time // Of the current wave, or zero if the next may begin.
	open    bool      // Requests may go in this round.
	waiting []*member
}

// wave counts the batches that went in one round and have not ended.
type wave struct {
	left     atomic.Int32
	requests int // The loop's.
	bell     base.Bell
}

func newWaves(bell base.Bell) waves {
	w := waves{bell: bell, timer: time.AfterFunc(waveWait, bell.Ring), current: new(wave)}
	w.timer.Stop()
	return w
}

// startRound returns the members that have waited and may now go.
func (w *waves) startRound() []*member {
	w.open = w.current.left.Load() == 0 || time.Since(w.began) >= waveWait
	if !w.open {
		return nil
	}
	released := w.waiting
	w.waiting, w.began = nil, time.Time{}
	return released
}

// admit reports whether m may go in this round. If not, startRound returns it later.
func (w *waves) admit(m *member) bool {
	if w.open {
		return true
	}
	if len(w.waiting) == 0 {
		w.timer.Reset(waveWait - time.Since(w.began))
	}
	w.waiting = append(w.waiting, m)
	return false
}

// crowded reports whether the last wave had so many requests that the store is short of CPU.
func (w *waves) crowded() bool { return w.current.requests >= crowd }

// join adds a batch of so many requests to this round's wave. The batch must leave when it ends.
func (w *waves) join(requests int) *wave {
	if w.began.IsZero() {
		w.current, w.began = &wave{bell: w.bell}, time.Now()
		w.timer.Stop()
	}
	w.current.left.Add(1)
	w.current.requests += requests
	return w.current
}

// leave is for any goroutine, and does nothing on nil.
func (w *wave) leave() {
	if w != nil && w.left.Add(-1) == 0 {
		w.bell.Ring()
	}
}
