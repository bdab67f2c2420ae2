package budget

import "time"

// Wait is a kind of wait that requests have. Each has its own usual length.
type Wait int

// The waits.
const (
	Read  Wait = iota // For the quorum to confirm the leader.
	Write             // From the queue to the answer.
	Apply             // For a worker, and then for the loop. Followers have only this.
	waits
)

const (
	// The level is what background work gets, as a multiple of its floor.
	leastLevel, mostLevel = 1, 32

	// A wait is usual if no more than unusual of all are longer, with nothing in the background.
	// Each that is noted moves that estimate by up to learning.
	unusual, learning = 0.05, 0.1
	// One is slow if it takes slowFactor times that, and jitter more.
	slowFactor, jitter = 2, time.Millisecond / 2

	// A slow wait halves the level, and any other raises it by recovery. So the level settles
	// where about one wait in a hundred is slow.
	recovery = 0.007
	// The waits that end within settling of a slow one had the same cause.
	settling = 5 * time.Millisecond
	// Background work may be the cause of a wait for this long after it was last let through.
	aftermath = 50 * time.Millisecond
	// A store with no request for this long has nobody to yield to.
	idleAfter = 250 * time.Millisecond
)

// feedback finds how much background work requests can bear, from how long they wait. It
// makes no calls, and is given the time.
type feedback struct {
	level float64
	usual [waits]float64 // In nanoseconds. Zero until the first.

	requested time.Time // When the last wait ended.
	busyUntil time.Time // Until when background work may delay requests.
	halved    time.Time
	hurried   time.Time // When requests last waited for background work to end.
}

// noteWait learns from a wait that has just ended.
func (f *feedback) noteWait(kind Wait, took time.Duration, now time.Time) {
	f.requested = now
	usual, busy := &f.usual[kind], now.Before(f.busyUntil)
	slow := *usual > 0 && float64(took-jitter) > slowFactor**usual
	// At the floor there is nothing left to give, so the waits are as short as they get.
	if !busy || *usual == 0 || f.level == leastLevel {
		learn(usual, float64(max(took, 1)))
	}
	switch {
	case !busy:
	case !slow:
		f.level = min(f.level*(1+recovery), mostLevel)
	case now.Sub(f.halved) >= settling:
		f.level, f.halved = max(f.level/2, leastLevel), now
	}
}

// learn moves an estimate of the usual wait towards where only the unusual ones are longer.
func learn(usual *float64, took float64) {
	switch {
	case *usual == 0:
		*usual = took
	case took > *usual:
		*usual *= 1 + learning*(1-unusual)
	default:
		*usual *= 1 - learning*unusual
	}
}

// noteWork records that background work goes on at a time.
func (f *feedback) noteWork(at time.Time) { f.busyUntil = at.Add(aftermath) }

// unlimited reports whether there are no requests that would gain from slower background work.
func (f *feedback) unlimited(now time.Time) bool {
	return now.Sub(f.requested) >= idleAfter || now.Sub(f.hurried) < idleAfter
}
