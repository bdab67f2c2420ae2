package load

import (
	"context"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
)

// A replica's keys are sampled while it has at least leastSampledCost, and one part in mostSampled
// of its store's. That bounds the memory of the samples.
const leastSampledCost, mostSampled = 10, 32

// Tracker ticks the meters of one store. It is safe for concurrent use.
type Tracker struct {
	bell base.Bell // Rings when a meter becomes active.

	mu     sync.Mutex
	meters map[*Meter]struct{} // The active ones, and some that have been reset since the last tick.
	total  wire.Load
}

// NewTracker returns a tracker, which measures once it is Run.
func NewTracker() *Tracker { return &Tracker{bell: base.NewBell(), meters: map[*Meter]struct{}{}} }

func (t *Tracker) add(m *Meter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.meters[m] = struct{}{}
	t.bell.Ring()
}

// Total returns the sum of the meters' rates, as of the last tick.
func (t *Tracker) Total() wire.Load {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// Run ticks while any meter is active, until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	var due <-chan time.Time // Nil while all are idle.
	for {
		select {
		case <-t.bell:
			if due == nil {
				due = time.After(tickEvery)
			}
		case <-due:
			due = nil
			if anyActive := t.tick(time.Now()); anyActive {
				due = time.After(tickEvery)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (t *Tracker) tick(now time.Time) (anyActive bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rates := make(map[*window]wire.Load, len(t.meters))
	t.total = wire.Load{}
	for m := range t.meters {
		w := m.active.Load()
		if w == nil {
			delete(t.meters, m)
			continue
		}
		rates[w] = w.tick(now)
		t.total = t.total.Plus(rates[w])
		if rates[w].Cost() == 0 {
			m.active.CompareAndSwap(w, nil)
		}
	}
	for w, rate := range rates {
		w.setSampling(rate.Cost() >= max(leastSampledCost, t.total.Cost()/mostSampled), rate)
	}
	return len(t.meters) > 0
}
