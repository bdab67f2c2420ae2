// Package load measures the requests of each replica, and finds where a busy range's keys divide them.
//
// A request costs two atomic additions. A replica that has had none for a while has no state here, and
// costs nothing.
package load

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
)

const (
	// Window is the time that a rate is the mean over. It is kept as one count for each tick.
	Window      = windowTicks * tickEvery
	tickEvery   = time.Second
	windowTicks = 12

	// mostSamples is how many keys a meter keeps. They are drawn so as to cover about one Window.
	mostSamples = 1024
)

// Meter measures one replica. It is safe for concurrent use, and must not be copied.
type Meter struct {
	Tracker *Tracker               // Set before the first use.
	active  atomic.Pointer[window] // Nil while the replica is idle.
	resetAt atomic.Int64           // In Unix nanoseconds.
}

// window is a meter's state, from its first request until it is reset or has long had none.
type window struct {
	// These count since the last tick.
	reads, writes, readBytes, writeBytes atomic.Int64
	// One request in stride has its key sampled. With zero, none has.
	stride atomic.Uint32

	mu      sync.Mutex
	since   time.Time // When the counters were last taken.
	periods []period  // At most windowTicks, oldest first.
	samples [][]byte  // At most mostSamples, oldest first. Their bytes are never changed.
}

// period is the requests between two ticks.
type period struct {
	counts wire.Load
	length time.Duration
}

func (m *Meter) window() *window {
	for {
		if w := m.active.Load(); w != nil {
			return w
		}
		if w := (&window{since: time.Now()}); m.active.CompareAndSwap(nil, w) {
			m.Tracker.add(m)
			return w
		}
	}
}

// Read counts a read that the replica has served.
func (m *Meter) Read(key []byte, bytes int) {
	w := m.window()
	w.reads.Add(1)
	w.readBytes.Add(int64(bytes))
	w.sample(key)
}

// Applied counts writes that the replica has applied.
func (m *Meter) Applied(writes int64, bytes int) {
	w := m.window()
	w.writes.Add(writes)
	w.writeBytes.Add(int64(bytes))
}

// Proposed gives the key of a write that Applied will count.
func (m *Meter) Proposed(key []byte) {
	if w := m.active.Load(); w != nil {
		w.sample(key)
	}
}

// sample draws at random, since a fixed stride could fall into step with the requests.
func (w *window) sample(key []byte) {
	if stride := w.stride.Load(); stride == 0 || rand.Uint32N(stride) != 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.samples) == mostSamples {
		w.samples = w.samples[1:]
	}
	w.samples = append(w.samples, slices.Clone(key))
}

// Reset forgets the past, which says nothing once the replica has another span or role.
func (m *Meter) Reset() {
	m.active.Store(nil)
	m.resetAt.Store(time.Now().UnixNano())
}

// Fresh reports whether the meter was reset too lately for its rate to be trusted.
func (m *Meter) Fresh() bool { return time.Since(time.Unix(0, m.resetAt.Load())).Abs() < 2*tickEvery }

// Rate returns the replica's load. steady says that it has lasted for a whole Window, and is no burst.
func (m *Meter) Rate() (rate wire.Load, steady bool) {
	w := m.active.Load()
	if w == nil {
		return wire.Load{}, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	rate = mean(w.periods)
	steady = len(w.periods) == windowTicks
	for third := range slices.Chunk(w.periods, windowTicks/3) {
		steady = steady && mean(third).Cost() >= rate.Cost()/3
	}
	return rate, steady
}

// mean takes a part of a tick for a whole one, so that a few first requests do not pass for a flood.
func mean(periods []period) wire.Load {
	var sum period
	for _, p := range periods {
		sum.counts = sum.counts.Plus(p.counts)
		sum.length += p.length
	}
	return sum.counts.Times(1 / max(sum.length, tickEvery).Seconds())
}

// Samples returns keys of recent requests, oldest first, if the replica is among its store's busiest.
// Their bytes are read-only.
func (m *Meter) Samples() [][]byte {
	w := m.active.Load()
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.samples)
}

// tick ends a period, and returns the rate.
func (w *window) tick(now time.Time) wire.Load {
	take := func(counter *atomic.Int64) float64 { return float64(counter.Swap(0)) }
	counts := wire.Load{Reads: take(&w.reads), Writes: take(&w.writes), ReadBytes: take(&w.readBytes), WriteBytes: take(&w.writeBytes)}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.periods) == windowTicks {
		w.periods = slices.Delete(w.periods, 0, 1)
	}
	w.periods = append(w.periods, period{counts, now.Sub(w.since)})
	w.since = now
	return mean(w.periods)
}

// setSampling starts to sample requests that come at a rate, or stops and drops the samples.
func (w *window) setSampling(on bool, rate wire.Load) {
	if on {
		w.stride.Store(uint32(max(1, (rate.Reads+rate.Writes)*Window.Seconds()/mostSamples)))
		return
	}
	if w.stride.Swap(0) != 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.samples = nil
	}
}
