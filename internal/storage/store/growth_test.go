package store

import (
	"context"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/testing/disktest"
)

func TestHoldEndsOnARangeThatWasAsleep(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		s := p.stores[0]
		disktest.Check(t, s.call(t.Context(), func(*loop) { s.cfg.MaxRangeBytes = func() int64 { return 1 << 20 } }))
		p.set("a", strings.Repeat("v", leastGrowth+1)) // One key, so no split can come.
		p.rest()
		r := p.leader("a")
		if !r.asleep.Load() {
			t.Fatal("the range is awake")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 3*longestHold)
		defer cancel()
		_, err := r.Write(ctx, setting("a", "small"))
		disktest.Check(t, err)
	})
}
