package store

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
)

// setAll sets so many keys at once, each to a value of this size.
func (p *pair) setAll(keys, size int) {
	var writers sync.WaitGroup
	for i := range keys {
		writers.Go(func() { p.set(fmt.Sprintf("%05d", i), strings.Repeat("v", size)) })
	}
	writers.Wait()
}

func TestEstimateIsCorrectedOnceTheWritesEnd(t *testing.T) {
	for _, restless := range []bool{false, true} {
		runPair(t, Tuning{}, func(t *testing.T, p *pair) {
			const keys = 2 * 1000 // Enough for the range's writes to be sampled.
			p.setAll(keys, 100)
			p.rest()
			p.restless.Store(restless)
			p.setAll(keys/4+5, 50)
			p.rest()
			if restless {
				time.Sleep(3 * sweepEvery)
			}
			want := wire.Stats{Bytes: keys*105 - (keys/4+5)*50, Largest: 105}
			if got := *p.leader("").size.Load(); got != want {
				t.Errorf("with restless=%v its size is %+v, want %+v", restless, got, want)
			}
		})
	}
}

func TestCorrectionKeepsWhatWasWrittenDuringTheCount(t *testing.T) {
	found := &count{counted: wire.Stats{Bytes: 90, Largest: 5}, estimated: wire.Stats{Bytes: 100, Doubt: 50, Largest: 20}}
	c, later := recount{result: found}, wire.Stats{Bytes: 130, Doubt: 57, Largest: 20, ReceiptBytes: 3}
	c.noteWritten(8)
	if got, want := c.correct(later), (wire.Stats{Bytes: 120, Doubt: 7, Largest: 8, ReceiptBytes: 3}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	c.result = found
	c.void()
	if got := c.correct(later); got != later {
		t.Errorf("a count from before a split gave %+v", got)
	}
}

func TestFloodWaitsForASplitButNotForEver(t *testing.T) {
	const most = 2 * leastGrowth
	maximum, none := func() int64 { return most }, func() int64 { return 0 }
	var g growth
	if !g.allows(2*most, maximum) || !g.allows(100*most, none) || g.allows(2*most+1, maximum) {
		t.Fatal("only a range past twice its maximum should wait")
	}
	for held := time.Duration(0); !g.allows(3*most, maximum); held += 100 * time.Millisecond {
		if held > longestHold {
			t.Fatal("a range that does not split waits for ever")
		}
		g.tick(3 * most)
	}
	if g = (growth{base: 50 * most}); !g.allows(51*most, maximum) {
		t.Error("a range that was large already waits before it has grown")
	}
}
