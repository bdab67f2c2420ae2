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
}

// NewPacer returns a pacer of rate bytes a second. requests counts the reads
// and writes that the store has handled.
func NewPacer(rate int64, requests func() int64) *Pacer {
	return &Pacer{rate: rate, requests: requests}
}

// Wait pays for n bytes.
func (p *Pacer) Wait(ctx context.Context, n int) error {
	wait := p.reserve(time.Now(), n)
	if wait < time.Millisecond { // A timer would overshoot. The debt is carried over.
		return ctx.Err()
	}
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (p *Pacer) reserve(now time.Time, n int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	count, stale := p.requests(), now.Sub(p.seenAt) > servingFor
	if count-p.seen >= servingRequests || stale {
		if !stale {
			p.servingUntil = now.Add(servingFor)
		}
		p.seen, p.seenAt = count, now
	}
	rate := p.rate
	if now.Before(p.servingUntil) {
		rate = min(rate, servingRate)
	}
	if p.free.Before(now) {
		p.free = now
	}
	p.free = p.free.Add(time.Duration(int64(n) * int64(time.Second) / rate))
	return p.free.Sub(now)
}
