package heat

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// node has so many busy ranges. The seventh costs 1,000, and each other costs 1.
type node struct{ ranges atomic.Int64 }

func (*node) Nodes() int { return 3 }

func (n *node) Busy() (samples []wire.LoadSample) {
	for i := range n.ranges.Load() {
		samples = append(samples, wire.LoadSample{Span: span(i), Cost: 1})
	}
	if len(samples) > 7 {
		samples[7].Cost = 1000
	}
	return samples
}

func span(i int64) rangedesc.Span {
	return rangedesc.Span{Start: fmt.Appendf(nil, "%06d", i), End: fmt.Appendf(nil, "%06d", i+1)}
}

func run(t *testing.T, test func(*testing.T, *node, *History)) {
	synctest.Test(t, func(t *testing.T) {
		n := new(node)
		h := New(n)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go h.Run(ctx)
		test(t, n, h)
	})
}

func TestItKeepsAnHour(t *testing.T) {
	run(t, func(t *testing.T, n *node, h *History) {
		n.ranges.Store(1)
		time.Sleep(2*time.Hour + time.Second)
		if got := len(h.Samples(1 << 20)); got != 60 {
			t.Errorf("it has %d minutes", got)
		}
		if got := h.Samples(1); len(got) != 1 || got[0].Minute != time.Now().Truncate(time.Minute).Unix() {
			t.Errorf("with no room for more than the latest, it gives %v", got)
		}
		n.ranges.Store(0)
		time.Sleep(time.Hour)
		if got := h.Samples(1 << 20); len(got) != 0 {
			t.Errorf("an idle hour later it has %v", got)
		}
	})
}

func TestManyRangesAreCondensedAroundTheHottest(t *testing.T) {
	run(t, func(t *testing.T, n *node, h *History) {
		n.ranges.Store(5000)
		time.Sleep(30 * time.Second)
		samples, sum := h.Samples(1<<20), 0.0
		for _, s := range samples {
			sum += s.Cost
		}
		hottest := slices.ContainsFunc(samples, func(s wire.LoadSample) bool { return s.Span.Equal(span(7)) && s.Cost == 1000 })
		if len(samples) > mostSamples || math.Abs(sum-5999) > 0.01 || !hottest {
			t.Errorf("%d samples cost %v, and have the hottest: %v", len(samples), sum, hottest)
		}
	})
}
