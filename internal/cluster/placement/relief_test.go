package placement

import (
	"fmt"
	"testing"

	"github.com/rangekit/rangekit/rangedesc"
)

// relieve is one node's turn at the load of the ranges that it leads.
func (u *upkeep) relieve(c *Cluster, led []*Range) (done int) {
	ranges := make([]Range, len(led))
	for i, r := range led {
		ranges[i] = *r
	}
	plan := c.Relieve(ranges, nil)
	for _, relief := range plan {
		r := led[relief.Range]
		if relief.Parts > 0 {
			u.splits = append(u.splits, Relief{Range: int(r.Desc.RangeID - 1), Parts: relief.Parts})
		} else {
			u.move(r, relief.To)
		}
	}
	return len(plan)
}

// split makes the splits of the last pass.
func (u *upkeep) split() {
	for _, s := range u.splits {
		whole, n := u.ranges[s.Range], float64(s.Parts)
		part := Footprint{Bytes: whole.Bytes / int64(s.Parts), Reads: whole.Reads / n, Writes: whole.Writes / n}
		u.resize(&u.ranges[s.Range], part)
		for range s.Parts - 1 {
			u.addRanges(1, whole.at(), whole.Goal)
			u.heat(len(u.ranges)-1, part, true)
		}
	}
	u.splits = nil
}

// heat gives a range a steady load.
func (w *world) heat(i int, f Footprint, divisible bool) {
	w.resize(&w.ranges[i], f)
	w.ranges[i].Steady, w.ranges[i].Divisible = true, divisible
}

// busiest returns the highest load of a store, over the mean.
func (w *world) busiest() float64 {
	var sum, highest float64
	for _, s := range w.stores {
		sum += s.Load
		highest = max(highest, s.Load)
	}
	return highest / sum * float64(len(w.stores))
}

func TestHotRangeIsSplitAndSpread(t *testing.T) {
	for _, c := range []struct {
		stores, ranges int
		load           Footprint
	}{
		{3, 1, Footprint{Reads: 4000}}, {6, 1, Footprint{Reads: 4000}}, {6, 120, Footprint{Reads: 4000}},
		{4, 1, Footprint{Writes: 3000}}, {7, 50, Footprint{Reads: 2000, Writes: 4000}}, {40, 400, Footprint{Reads: 100_000, Writes: 5000}},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			u := upkeep{world: scattered(t, c.stores, c.ranges), perPass: 4, patience: 10}
			u.heat(0, c.load, true)
			u.run(300) // It fails unless the moves come to an end.
			added := len(u.ranges) - c.ranges
			t.Logf("%.2f of the mean after %d passes, with %d more ranges, %d copies and %d transfers", u.busiest(), u.passes, added, u.copies, u.transfers)
			if u.busiest() > 1.25 || added > 10*c.stores {
				t.Error("too uneven, or too many ranges")
			}
		})
	}
}

// The leader's zone has no other store, and its followers' stores are busy. Those beside them are idle.
func TestBusyLeaderReachesAnIdleStoreOfAnotherZone(t *testing.T) {
	w := &world{t: t}
	w.addNodes(1, "zone=a")
	w.addNodes(2, "zone=b")
	w.addNodes(2, "zone=c")
	w.addRanges(30, voters(1, 2, 4), Goal{})
	for i := range w.ranges {
		w.heat(i, Footprint{Reads: 100}, false)
	}
	w.store(2).Load, w.store(4).Load = 1000, 1000
	u := upkeep{world: w}
	if u.relieve(NewCluster(w.stores), u.byLeader()[0]); w.busiest() > 1.25 {
		t.Errorf("the busiest store has %.2f of the mean", w.busiest())
	}
}

func TestLoadThatNothingWouldEaseIsLeftAlone(t *testing.T) {
	for name, build := range map[string]func(*testing.T) *world{
		"one hot key": func(t *testing.T) *world {
			w := scattered(t, 6, 1)
			w.heat(0, Footprint{Reads: 4000}, false)
			return w
		},
		"writes that every store applies": func(t *testing.T) *world {
			w := scattered(t, 3, 1)
			w.heat(0, Footprint{Writes: 4000}, true)
			return w
		},
		"a load that has only just come": func(t *testing.T) *world {
			w := scattered(t, 6, 1)
			w.heat(0, Footprint{Reads: 4000}, true)
			w.ranges[0].Steady = false
			return w
		},
		"a rule that allows no other store": func(t *testing.T) *world {
			w := &world{t: t}
			w.addNodes(3, "zone=a")
			w.addNodes(3, "zone=b")
			w.addRanges(1, voters(1, 2, 3), Goal{Require: []string{"zone=a"}})
			w.heat(0, Footprint{Writes: 4000}, true)
			return w
		},
	} {
		w := build(t)
		if plan := NewCluster(w.stores).Relieve(w.ranges, nil); len(plan) > 0 {
			t.Errorf("for %s it planned %+v", name, plan)
		}
	}
}

func TestLeadersMoveBeforeData(t *testing.T) {
	w := &world{t: t}
	w.addNodes(4, "")
	w.addRanges(8, voters(1, 2, 3), Goal{})
	for i := range w.ranges {
		w.heat(i, Footprint{Reads: 500}, true)
	}
	var to []rangedesc.StoreID
	for _, relief := range NewCluster(w.stores).Relieve(w.ranges, nil) {
		to = append(to, relief.To.Voters[0])
	}
	if got := fmt.Sprint(to); got != "[s2 s3 s2 s3 s4 s4]" {
		t.Errorf("the leaders went to %s", got)
	}
}

// The store of a hot key gives up its other busy leaders, and so leads fewer ranges than the rest.
func TestBalancingGivesNoBusyLeaderBackToAHotStore(t *testing.T) {
	w := scattered(t, 3, 30)
	for i := range w.ranges {
		w.heat(i, Footprint{Reads: 50}, false)
	}
	w.heat(0, Footprint{Reads: 4000}, false)
	u := upkeep{world: w, perPass: 4, patience: 10}
	if u.run(100); w.store(w.ranges[0].Leader).Leaders != 1 {
		t.Errorf("the hot key is on %v:\n%s", w.ranges[0].Leader, w.counts())
	}
}
