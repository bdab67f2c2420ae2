package placement

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/rangekit/rangekit/rangedesc"
)

func TestBulkImportSpreadsEvenly(t *testing.T) {
	for stores := 3; stores <= 12; stores++ {
		for _, inherit := range []bool{false, true} {
			w := &world{t: t}
			w.addNodes(stores, "")
			start := voters(1, 2, 3)
			for i := range 200 {
				w.addRanges(1, start, Goal{})
				w.scatter(w.ranges[i:], false)
				if inherit {
					start = w.ranges[i].at()
				}
				if replicas, leaders := w.gaps(); replicas > 1 || leaders > 2 {
					t.Fatalf("after %d ranges:\n%s", i+1, w.counts())
				}
			}
		}
	}
}

// With uneven zones, evening out moves many ranges the same way. They must not
// be next to each other.
func TestNeighboursDoNotCluster(t *testing.T) {
	const ranges, window = 1000, 100
	w := &world{t: t}
	for i := range 5 {
		w.addNode(1, fmt.Sprint("zone=", i%3))
	}
	w.addRanges(ranges, voters(1, 2, 4), Goal{})
	w.scatter(w.ranges, false)
	if replicas, leaders := w.gaps(); replicas > 1 || leaders > 1 {
		t.Fatalf("uneven:\n%s", w.counts())
	}
	for part := range slices.Chunk(w.ranges, window) {
		sub := &world{t: t}
		sub.addNodes(5, "")
		for _, r := range part {
			sub.addRanges(1, r.at(), Goal{})
		}
		if replicas, leaders := sub.gaps(); replicas > window/4 || leaders > window/5 {
			t.Errorf("from %v:\n%s", part[0].Desc.RangeID, sub.counts())
		}
	}
}

func TestPlanFollowsTheRange(t *testing.T) {
	for name, c := range map[string]struct {
		keepLeaders bool
		change      func(w *world, r *Range)
		want        string
	}{
		"unchanged":   {change: func(*world, *Range) {}, want: "voters=[]"},
		"no leader":   {change: func(_ *world, r *Range) { r.Leader = 0 }, want: "voters=[s1 s2]"},
		"new leader":  {change: func(_ *world, r *Range) { r.Leader = 2 }, want: "voters=[s1 s2]"},
		"kept leader": {keepLeaders: true, change: func(_ *world, r *Range) { r.Leader = 2 }, want: "voters=[]"},
		"pinned":      {change: func(w *world, r *Range) { w.put(r, voters(3, 4)); r.Pinned = true }, want: "voters=[]"},
		"moved":       {change: func(w *world, r *Range) { w.put(r, voters(3, 1)) }, want: "voters=[s1 s2]"},
		"shrunk":      {change: func(w *world, r *Range) { w.put(r, voters(3)) }, want: "voters=[s1]"},
		"broken":      {change: func(_ *world, r *Range) { r.Broken = []rangedesc.StoreID{2} }, want: "voters=[s1 s5]"},
		"split off":   {change: func(_ *world, r *Range) { r.Desc.RangeID = 9 }, want: "voters=[s5 s1]"},
		"with a learner": {change: func(_ *world, r *Range) {
			r.Desc.Replicas = append(r.Desc.Replicas, rangedesc.Replica{NodeID: 5, StoreID: 5, ReplicaID: 3, Type: rangedesc.Learner})
		}, want: "voters=[s1 s2]"},
		"on an unlisted store": {change: func(_ *world, r *Range) {
			r.Desc = r.Desc.Clone()
			r.Desc.Replicas[1].NodeID, r.Desc.Replicas[1].StoreID = 77, 77
		}, want: "voters=[s1 s2]"},
	} {
		t.Run(name, func(t *testing.T) {
			w := &world{t: t}
			w.addNodes(5, "")
			w.addRanges(1, voters(1, 2), Goal{})
			w.addRanges(1, voters(3, 4), Goal{})
			s := NewSpread(w.ranges, w.stores, c.keepLeaders)
			r := w.ranges[0]
			c.change(w, &r)
			if to, err := s.Plan(r, nil); err != nil || to.String() != c.want {
				t.Errorf("got %v (%v), want %v", to, err, c.want)
			}
		})
	}
}

func TestRangeWithoutVoters(t *testing.T) {
	stores := []Store{{ID: 1, Node: 1, Live: true}}
	if _, err := NewSpread([]Range{{}}, stores, false).Plan(Range{}, nil); !errors.Is(err, rangedesc.ErrInvalidChange) {
		t.Errorf("Plan gave %v", err)
	}
	c := NewCluster(stores)
	if repair, balance := c.Repair(Range{}, nil), c.Balance(Range{}, nil); repair.Unmet == "" || len(repair.To.Voters)+len(balance.To.Voters) > 0 {
		t.Errorf("Repair gave %+v, and Balance %+v", repair, balance)
	}
}

func BenchmarkSpread(b *testing.B) {
	for _, size := range []struct{ stores, zones, ranges int }{
		{5, 1, 10_000}, {5, 1, 100_000}, {5, 3, 10_000}, {5, 3, 100_000}, {100, 3, 10_000}, {1000, 3, 10_000},
	} {
		b.Run(fmt.Sprintf("stores=%d/zones=%d/ranges=%d", size.stores, size.zones, size.ranges), func(b *testing.B) {
			w := &world{t: b}
			for i := range size.stores {
				w.addNode(1, fmt.Sprint("zone=", i%size.zones))
			}
			w.addRanges(size.ranges, voters(1, 2, 4), Goal{})
			for b.Loop() {
				s := NewSpread(w.ranges, w.stores, false)
				for _, r := range w.ranges {
					if _, err := s.Plan(r, nil); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
