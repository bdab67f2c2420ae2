package placement

import (
	"math/rand/v2"
	"slices"
	"testing"
)

const mib = 1 << 20

// fullest returns the highest share of a live store's disk that is used, over the share of them all.
func (w *world) fullest() float64 {
	var bytes, capacity, highest float64
	for _, s := range w.stores {
		if s.Live {
			bytes += float64(s.Bytes)
			capacity += float64(s.Capacity)
			highest = max(highest, float64(s.Bytes)/float64(s.Capacity))
		}
	}
	return highest / (bytes / capacity)
}

// scattered returns equal stores, with empty ranges of three voters spread evenly over them.
func scattered(t failer, stores, ranges int) *world {
	w := &world{t: t}
	w.addNodes(stores, "")
	w.addRanges(ranges, voters(1, 2, 3), Goal{})
	w.scatter(w.ranges, false)
	for i := range w.stores {
		w.stores[i].Capacity = 1 << 40
	}
	return w
}

// fillUnevenly gives the stores disks of three sizes, and the ranges sizes of which some are a thousand times others.
func (w *world) fillUnevenly(random *rand.Rand) *world {
	for i := range w.stores {
		w.stores[i].Capacity = 1 << (40 + i/9%3)
	}
	for i := range w.ranges {
		w.resize(&w.ranges[i], Footprint{Bytes: random.Int64N(mib << random.IntN(10))})
	}
	return w
}

// settleBytes runs upkeep, and returns the bytes copied over the fewest that could have left each store with what it has.
func (u *upkeep) settleBytes() float64 {
	before, fewest := slices.Clone(u.stores), int64(0)
	u.run(2000)
	for i, s := range u.stores {
		fewest += max(0, s.Bytes-before[i].Bytes)
	}
	return float64(u.copiedBytes) / float64(fewest)
}

func TestDisksEndEvenlyUsed(t *testing.T) {
	for name, build := range map[string]func(*testing.T) *world{
		"a fifth of the ranges fill, all on one store": func(t *testing.T) *world {
			w, filled := scattered(t, 6, 120), 0
			for i := range w.ranges {
				if _, there := w.ranges[i].Desc.OnStore(1); there && filled < 24 {
					w.resize(&w.ranges[i], Footprint{Bytes: 100 * mib})
					filled++
				}
			}
			return w
		},
		"one disk is a quarter of the others": func(t *testing.T) *world {
			w := scattered(t, 6, 300)
			w.stores[2].Capacity /= 4
			// The scatter leaves two sets of three stores. Those that share every range with the small
			// disk could gain only by way of a third, so no plan would come near the fewest bytes.
			random := rand.New(rand.NewPCG(1, 2))
			for i := range w.ranges {
				at := random.Perm(6)
				w.put(&w.ranges[i], voters(w.stores[at[0]].ID, w.stores[at[1]].ID, w.stores[at[2]].ID))
				w.resize(&w.ranges[i], Footprint{Bytes: 10 * mib})
			}
			return w
		},
		"stores join and die, among all sizes": func(t *testing.T) *world {
			return threeRegions(t, 100, 10_000).fillUnevenly(rand.New(rand.NewPCG(3, 4)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := upkeep{world: build(t), perPass: 4, patience: 4}
			before := u.fullest()
			ratio := u.settleBytes()
			t.Logf("the fullest went from %.2f to %.2f of the mean in %d passes, for %.2f times the fewest bytes", before, u.fullest(), u.passes, ratio)
			if before < 1.5 || u.fullest() > 1.1 || ratio > 1.3 {
				t.Error("too uneven, or too much was copied")
			}
		})
	}
}

func TestRangesOfNearlyOneSizeDoNotChaseSmallGaps(t *testing.T) {
	w := scattered(t, 4, 5)
	for i := range w.ranges {
		w.resize(&w.ranges[i], Footprint{Bytes: int64(100+i) * mib})
	}
	u := upkeep{world: w, perPass: 4, patience: 30}
	if u.run(100); u.copies > 0 {
		t.Errorf("it made %d copies", u.copies)
	}
}

func TestDisksThatAreMostlyOtherDataComeToRest(t *testing.T) {
	for extra := range int64(8) {
		w := scattered(t, 4, 41)
		for i := range w.ranges {
			w.resize(&w.ranges[i], Footprint{Bytes: 1000 * mib})
		}
		for i := range w.stores {
			w.stores[i].Capacity = 100_000 * mib
			w.stores[i].Used += 60_000 * mib
		}
		w.stores[0].Used += extra * 100 * mib
		u := upkeep{world: w, perPass: 4, patience: 10}
		u.run(100) // It fails unless the moves come to an end.
	}
}

// BenchmarkSimulationOfBytes is the last case of TestDisksEndEvenlyUsed, with a hot range besides.
func BenchmarkSimulationOfBytes(b *testing.B) {
	for b.Loop() {
		u := upkeep{world: threeRegions(b, 100, 10_000).fillUnevenly(rand.New(rand.NewPCG(3, 4))), perPass: 4, patience: 4}
		u.heat(0, Footprint{Bytes: u.ranges[0].Bytes, Reads: 20_000}, true)
		b.ReportMetric(u.settleBytes(), "bytes/fewest")
		b.ReportMetric(u.fullest(), "fullest/mean")
		b.ReportMetric(u.busiest(), "busiest/mean")
		b.ReportMetric(float64(u.passes), "passes")
	}
}
