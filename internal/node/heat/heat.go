// Package heat remembers where in the key space a node's load has been, for the last hour. It keeps
// that in memory, so a node that restarts has lost its part.
package heat

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/storage/load"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	keptFor = time.Hour
	// The nodes share clusterSamples for each minute, and each keeps from leastSamples to mostSamples.
	clusterSamples, leastSamples, mostSamples = 1024, 8, 128
)

// Source is the node.
type Source interface {
	// Busy returns the span and the cost of each range that it leads and that has load.
	Busy() []wire.LoadSample
	// Nodes returns how many the cluster has.
	Nodes() int
}

// History is one node's. It is safe for concurrent use.
type History struct {
	source Source

	mu      sync.Mutex
	past    [][]wire.LoadSample // One for each minute that had load, oldest first.
	current minute
}

// minute is the readings that have been taken in one.
type minute struct {
	start    time.Time
	readings int
	sums     map[bounds]wire.LoadSample // Each cost is the sum of the readings.
}

type bounds struct{ start, end string }

// New returns a history, which remembers nothing until it is Run.
func New(source Source) *History { return &History{source: source} }

// Run takes readings until ctx ends. Each is a mean over the time since the last.
func (h *History) Run(ctx context.Context) {
	for tick := time.Tick(load.Window); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		busy := h.source.Busy()
		h.mu.Lock()
		h.advance(time.Now())
		h.current.add(busy)
		h.mu.Unlock()
	}
}

// Samples returns the latest minutes, newest first, until they pass a size. The current minute
// counts the present load as one more reading.
func (h *History) Samples(mostBytes int) []wire.LoadSample {
	busy := h.source.Busy()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.advance(time.Now())
	current := h.current
	current.sums = maps.Clone(current.sums)
	current.add(busy)

	var samples []wire.LoadSample
	for _, m := range slices.Backward(append(slices.Clip(h.past), h.summarise(current))) {
		if mostBytes <= 0 {
			break
		}
		samples = append(samples, m...)
		for _, s := range m {
			mostBytes -= s.Size()
		}
	}
	return samples
}

// advance makes now's minute the current one. The caller holds mu.
func (h *History) advance(now time.Time) {
	start := now.Truncate(time.Minute)
	if start.Equal(h.current.start) {
		return
	}
	if len(h.current.sums) > 0 {
		h.past = append(h.past, h.summarise(h.current))
	}
	h.current = minute{start: start, sums: map[bounds]wire.LoadSample{}}
	// A minute may lie ahead, if the clock has been set back.
	h.past = slices.DeleteFunc(h.past, func(m []wire.LoadSample) bool {
		age := start.Sub(time.Unix(m[0].Minute, 0))
		return age >= keptFor || age <= 0
	})
}

func (m *minute) add(reading []wire.LoadSample) {
	m.readings++
	for _, s := range reading {
		key := bounds{string(s.Span.Start), string(s.Span.End)}
		s.Cost += m.sums[key].Cost
		m.sums[key] = s
	}
}

// summarise returns the means of m's readings, in the node's share of samples.
func (h *History) summarise(m minute) []wire.LoadSample {
	means := slices.Collect(maps.Values(m.sums))
	for i := range means {
		means[i].Minute = m.start.Unix()
		means[i].Cost /= float64(m.readings)
	}
	return condense(means, min(max(clusterSamples/max(h.source.Nodes(), 1), leastSamples), mostSamples))
}

// condense returns at most so many samples, with the same sum. Half are the hottest, as they were.
// Each of the others covers a run of the rest.
func condense(samples []wire.LoadSample, most int) []wire.LoadSample {
	if len(samples) <= most {
		return samples
	}
	slices.SortFunc(samples, func(a, b wire.LoadSample) int { return cmp.Compare(b.Cost, a.Cost) })
	runs := most / 2
	kept, rest := slices.Clone(samples[:most-runs]), samples[most-runs:]
	slices.SortFunc(rest, func(a, b wire.LoadSample) int { return bytes.Compare(a.Span.Start, b.Span.Start) })
	for run := range slices.Chunk(rest, (len(rest)+runs-1)/runs) {
		sum := wire.LoadSample{Minute: run[0].Minute}
		var spans []rangedesc.Span
		for _, s := range run {
			sum.Cost += s.Cost
			spans = append(spans, s.Span)
		}
		sum.Span = spanset.Of(spans...).Hull()
		kept = append(kept, sum)
	}
	return kept
}
