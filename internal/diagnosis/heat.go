package diagnosis

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// Minutes is how many minutes a heat map has.
const Minutes = 60

// HeatMap is the load of the last hour, over the key space.
type HeatMap struct {
	Start time.Time // Of the first minute. The last is the current one.
	Bands []Band    // In key order. They cover the key space.
	Max   float64   // The greatest cost of any band in any minute.
}

// Band is neighbouring keys, with their Load.Cost in each minute.
type Band struct {
	Span rangedesc.Span
	Cost [Minutes]float64
}

// Heat bins the samples of Client.LoadHistory into at most n bands, and at least one.
//
// Keys have no distance, so the key space is measured in pieces: it is cut at each
// bound of a range or of a sample. Each band gets about as many pieces, and each
// sample is shared evenly among the pieces that it covers. So no load is lost.
func (c *Cluster) Heat(samples []rangekit.LoadSample, now time.Time, n int) HeatMap {
	cuts := slices.Clone(c.bounds)
	last := now.Truncate(time.Minute)
	for _, s := range samples {
		cuts = append(cuts, s.Span.Start, s.Span.End)
		if s.Time.After(last) { // The nodes' clocks are ahead of the caller's.
			last = s.Time
		}
	}
	starts := append([][]byte{nil}, distinctKeys(cuts)...) // Of the pieces.
	n = min(max(n, 1), len(starts))
	firstPiece := func(band int) int { return band * len(starts) / n }

	m := HeatMap{Start: last.Add(-(Minutes - 1) * time.Minute), Bands: make([]Band, n)}
	for i := range m.Bands {
		m.Bands[i].Span.Start = starts[firstPiece(i)]
		if i+1 < n {
			m.Bands[i].Span.End = starts[firstPiece(i+1)]
		}
	}
	for _, s := range samples {
		if s.Time.Before(m.Start) {
			continue
		}
		minute := s.Time.Sub(m.Start) / time.Minute
		from, _ := slices.BinarySearchFunc(starts, s.Span.Start, bytes.Compare)
		to := len(starts)
		if len(s.Span.End) > 0 {
			to, _ = slices.BinarySearchFunc(starts, s.Span.End, bytes.Compare)
		}
		for i := range m.Bands {
			if shared := min(to, firstPiece(i+1)) - max(from, firstPiece(i)); shared > 0 {
				m.Bands[i].Cost[minute] += s.Cost * float64(shared) / float64(to-from)
				m.Max = max(m.Max, m.Bands[i].Cost[minute])
			}
		}
	}
	return m
}

// Shade returns how dark to draw a cost: zero for none, and otherwise from 1 to darkest.
// It goes by the square root, so that a modest load shows beside a great one.
func (m HeatMap) Shade(cost float64, darkest int) int {
	if cost <= 0 {
		return 0
	}
	return int(math.Ceil(math.Sqrt(min(cost/m.Max, 1)) * float64(darkest)))
}
