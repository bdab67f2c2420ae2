package snap

import (
	"context"
	"sync"
	"time"
)

const (
	// While a store serves requests, its snapshots get servingRate bytes a second,
	// if their limit is not lower still. That leaves most of a core and a disk to
	// the requests, and is far above what the default deadline of a change assumes.
	servingRate = 64 << 20
	// A store counts as serving for servingFor after it has seen servingRequests.
	servingRequests = 16
	servingFor      = 100 * time.Millisecond
	// It then starts a bulk move every servingMoveEvery, but holds none up for long.
	servingMoveEvery = 15 * time.Millisecond
	longestMoveWait  = time.Second
)

// Pacer limits the rate of all the large snapshots of a store together.
type Pacer struct {
	rate     int64
	requests func() int64

	mu           sync.Mutex
	seen         int64
	seenAt       time.Time
	servingUntil time.Time
	free         time.Time // When the bytes so far are paid for.
	nextMove     time.Time
}

// NewPacer returns a pacer of rate bytes a second. requests counts the reads
// and writes that the store has handled.
func NewPacer(rate int64, requests func() int64) *Pacer {
	return &Pacer{rate: rate, requests: requests, seenAt: time.Now()}
}

// Wait pays for n bytes.
func (p *Pacer) Wait(ctx context.Context, n int) error {
	p.mu.Lock()
	now, rate := time.Now(), p.rate
	if p.serving(now) {
		rate = min(rate, servingRate)
	}
	wait := book(&p.free, now, time.Duration(int64(n)*int64(time.Second)/rate))
	p.mu.Unlock()
	return pause(ctx, wait)
}

// WaitToMove spaces out the moves of a scatter or of balancing while the store
// serves requests. However small, a move costs as much as a hundred of those. The
// wait takes at most half of the time that ctx has left.
func (p *Pacer) WaitToMove(ctx context.Context) error {
	var wait time.Duration
	p.mu.Lock()
	if now := time.Now(); p.serving(now) {
		if wait = p.nextMove.Sub(now); wait < longestMoveWait {
			book(&p.nextMove, now, servingMoveEvery)
		}
	}
	p.mu.Unlock()
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	return pause(ctx, wait)
}

// Sample keeps the pacer from taking requests that ended long ago for recent ones.
// The store calls it regularly while it has any.
func (p *Pacer) Sample() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.serving(time.Now())
}

// book takes d of the time from free on, and returns how long until that ends.
func book(free *time.Time, now time.Time, d time.Duration) time.Duration {
	if free.Before(now) {
		*free = now
	}
	*free = free.Add(d)
	return free.Sub(now)
}

func (p *Pacer) serving(now time.Time) bool {
	count, since := p.requests(), now.Sub(p.seenAt)
	if n := count - p.seen; n >= servingRequests || since > servingFor {
		if n >= servingRequests*max(int64(since/servingFor), 1) {
			p.servingUntil = now.Add(servingFor)
		}
		p.seen, p.seenAt = count, now
	}
	return now.Before(p.servingUntil)
}

func pause(ctx context.Context, d time.Duration) error {
	if d >= time.Millisecond { // Below that a timer would overshoot. The debt is carried over.
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
