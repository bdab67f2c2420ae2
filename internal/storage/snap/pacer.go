package snap

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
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

// Pacer limits the rate of all the large snapshots of a store together, and of its
// bulk moves. It is safe for concurrent use.
type Pacer struct {
	maxRate  int64        // Bytes a second.
	requests func() int64 // Called with mu held.

	// mu guards the fields below, and makes one step of several calls to a bucket.
	mu    sync.Mutex
	bytes *rate.Limiter // A token is a byte. Its burst is zero while mu is free.
	moves *rate.Limiter // A token is a move.
	// sampled is what requests returned at sampledAt.
	sampled      int64
	sampledAt    time.Time
	servingUntil time.Time
}

// NewPacer returns a pacer of maxRate bytes a second. requests counts the reads
// and writes that the store has handled.
func NewPacer(maxRate int64, requests func() int64) *Pacer {
	return &Pacer{
		maxRate:   maxRate,
		requests:  requests,
		bytes:     rate.NewLimiter(rate.Limit(maxRate), 0),
		moves:     rate.NewLimiter(rate.Every(servingMoveEvery), 1),
		sampledAt: time.Now(),
	}
}

// Wait returns once n more bytes are within the rate, or ctx ends.
func (p *Pacer) Wait(ctx context.Context, n int) error {
	return pause(ctx, p.reserveBytes(n))
}

// reserveBytes takes n tokens, and returns how long it is until they are earned.
func (p *Pacer) reserveBytes(n int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	limit := p.maxRate
	if p.serving(now) {
		limit = min(limit, servingRate)
	}
	p.bytes.SetLimitAt(now, rate.Limit(limit))
	// A bucket refuses to lend more than its burst, and fills up to its burst while
	// idle. Any n must pass and idleness must earn nothing, so the burst is n for
	// just this instant.
	p.bytes.SetBurstAt(now, n)
	reservation := p.bytes.ReserveN(now, n)
	p.bytes.SetBurstAt(now, 0)
	return reservation.DelayFrom(now)
}

// WaitToMove spaces out the moves of a scatter or of balancing while the store
// serves requests. However small, a move costs as much as a hundred of those. The
// wait takes at most half of the time that ctx has left.
func (p *Pacer) WaitToMove(ctx context.Context) error {
	wait := p.reserveMove()
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	return pause(ctx, wait)
}

// reserveMove returns how long the next move must wait.
func (p *Pacer) reserveMove() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if !p.serving(now) {
		return 0
	}
	reservation := p.moves.ReserveN(now, 1)
	wait := reservation.DelayFrom(now).Round(time.Microsecond) // The bucket counts in floats.
	if wait >= longestMoveWait {
		reservation.CancelAt(now) // The move still waits, but later ones wait no longer for it.
	}
	return wait
}

// Sample keeps the pacer from taking requests that ended long ago for recent ones.
// The store calls it regularly while it has any.
func (p *Pacer) Sample() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.serving(time.Now())
}

// serving samples the count of requests, and reports whether the store counts as
// serving. The caller holds mu.
func (p *Pacer) serving(now time.Time) bool {
	count := p.requests()
	handled := count - p.sampled
	elapsed := now.Sub(p.sampledAt)
	if handled >= servingRequests || elapsed > servingFor {
		periods := max(int64(elapsed/servingFor), 1)
		if handled >= servingRequests*periods {
			p.servingUntil = now.Add(servingFor)
		}
		p.sampled, p.sampledAt = count, now
	}
	return now.Before(p.servingUntil)
}

func pause(ctx context.Context, d time.Duration) error {
	if d >= time.Millisecond { // Below that a timer would overshoot. The debt stays in the bucket.
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
