package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rangekit/rangekit/rangedesc"
)

// upkeep runs a world's nodes with no coordinator. In each pass, which stands
// for a second, every node in turn repairs and balances the ranges that it leads.
// It sees the counts of half a pass to a whole pass ago, and its own moves.
type upkeep struct {
	*world
	perPass int // The most moves that a node makes in a pass.
	// patience is how many further quiet passes end a run. If it is zero, the
	// nodes leave Cluster.Pass alone, so one quiet pass is the same as the next.
	patience int
	check    func(r Range, to rangedesc.Placement, balancing bool)

	splits []Relief // Those planned in this pass, by their ranges' places in the world.

	movedIn                   int // The pass of the last move.
	passes, copies, transfers int
	copiedBytes               int64
	looks                     int           // Ranges considered.
	planning, slowest         time.Duration // In all, and for one node's pass.
}

// run returns when whole passes on true counts move nothing.
func (u *upkeep) run(maxPasses int) {
	u.t.Helper()
	var heard, sent []Store
	quiet := 0
	cursors := map[rangedesc.NodeID]int{}
	for sent = slices.Clone(u.stores); ; u.passes++ {
		if u.passes == maxPasses {
			u.t.Fatalf("still moving after %d passes\n%s", maxPasses, u.counts())
		}
		u.split()
		fresh, moved := slices.Equal(sent, u.stores), 0
		for i, led := range u.byLeader() {
			if half := (len(u.stores) + 1) / 2; i%half == 0 {
				heard, sent = sent, slices.Clone(u.stores)
			}
			if len(led) > 0 {
				cursor := cursors[rangedesc.NodeID(i+1)]
				moved += u.pass(heard, led, &cursor)
				cursors[rangedesc.NodeID(i+1)] = cursor
			}
		}
		if quiet++; moved > 0 || !fresh {
			quiet = 0
		}
		if quiet > u.patience {
			return
		}
	}
}

// byLeader lists each node's ranges, after electing where the leader is down.
func (u *upkeep) byLeader() [][]*Range {
	led := make([][]*Range, len(u.stores))
	for i := range u.ranges {
		r := &u.ranges[i]
		if !u.up(*r, r.Leader) {
			p := r.at()
			if !u.quorum(*r, p) {
				continue
			}
			for j := i; !u.up(*r, p.Voters[0]); j++ {
				p = r.Desc.Placement(p.Voters[j%len(p.Voters)])
			}
			u.put(r, p)
		}
		node := u.store(r.Leader).Node
		led[node-1] = append(led[node-1], r)
	}
	return led
}

// pass is one node's turn. It takes up its ranges where it last left off.
func (u *upkeep) pass(heard []Store, led []*Range, cursor *int) (moved int) {
	start := time.Now()
	c := NewCluster(heard)
	c.Unsettled = u.passes < u.movedIn+4
	if u.patience > 0 {
		c.Pass = u.passes
	}
	if c.Overloaded() {
		if moved = u.relieve(c, led); moved > 0 {
			return moved
		}
	}
	for n := 0; n < len(led) && moved < u.perPass; n++ {
		r := led[*cursor%len(led)]
		*cursor++
		u.looks++
		v, balancing := c.Repair(*r, nil), false
		if len(v.To.Voters) == 0 {
			v, balancing = c.Balance(*r, nil), true
		}
		if len(v.To.Voters) == 0 {
			continue
		}
		if u.check != nil {
			u.check(*r, v.To, balancing)
		}
		c.Assume(r.Footprint, r.at(), v.To)
		u.move(r, v.To)
		moved++
	}
	took := time.Since(start)
	u.planning, u.slowest = u.planning+took, max(u.slowest, took)
	return moved
}

// move carries a move out, and counts it.
func (u *upkeep) move(r *Range, to rangedesc.Placement) {
	from := r.at()
	copies := len(slices.DeleteFunc(members(to), func(id rangedesc.StoreID) bool { return slices.Contains(members(from), id) }))
	u.copies += copies
	u.copiedBytes += int64(copies) * r.Bytes
	if from.SameStores(to) {
		u.transfers++
	}
	u.put(r, to)
	u.movedIn = u.passes
}

// settle runs upkeep, and returns the copies made over the fewest that could
// have given every store the count that it ends with.
func (u *upkeep) settle(maxPasses int) (fewest int, ratio float64) {
	u.t.Helper()
	before := slices.Clone(u.stores)
	u.run(maxPasses)
	for i, s := range u.stores {
		fewest += max(0, s.Replicas-before[i].Replicas)
	}
	return fewest, float64(u.copies) / float64(fewest)
}

// extremes returns the lowest and highest count of a live store, over the mean.
func (w *world) extremes(k kind) (lo, hi float64) {
	var counts []int
	sum := 0
	for _, s := range w.stores {
		if n := (&store{Store: s}).count(k); s.Live {
			counts, sum = append(counts, n), sum+n
		}
	}
	mean := float64(sum) / float64(len(counts))
	return float64(slices.Min(counts)) / mean, float64(slices.Max(counts)) / mean
}

// threeRegions returns a cluster of three regions of three zones, in which each
// range has a random store in each region. Then it gains a tenth more stores, and
// loses a hundredth, no two of which share a range's quorum.
func threeRegions(t failer, stores, ranges int) *world {
	w := &world{t: t, ranges: make([]Range, 0, ranges)}
	grow := func(n int) {
		for range n {
			w.addNode(1, fmt.Sprintf("region=%d,zone=%d", len(w.stores)%3, len(w.stores)/3%3))
		}
	}
	grow(stores)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range ranges {
		var p rangedesc.Placement
		for j := range 3 {
			region := (i + j) % 3
			p.Voters = append(p.Voters, rangedesc.StoreID(1+region+3*random.IntN((stores-region+2)/3)))
		}
		w.addRanges(1, p, Goal{})
	}
	grow(stores / 10)
	for i := range stores / 100 {
		w.stores[3*i].Live, w.stores[3*i].Dead = false, true
	}
	return w
}

func simulate(t failer, stores, ranges int) (u *upkeep, fewest int, ratio float64) {
	t.Helper()
	u = &upkeep{world: threeRegions(t, stores, ranges), perPass: 4, patience: 4}
	fewest, ratio = u.settle(2000)
	for _, s := range u.stores {
		if s.Dead && s.Replicas > 0 {
			t.Fatalf("dead %v still has %d replicas", s.ID, s.Replicas)
		}
	}
	return u, fewest, ratio
}

func TestSimulation(t *testing.T) {
	u, fewest, ratio := simulate(t, 100, 10_000)
	t.Logf("%d passes, %d copies against %d (%.3f), %d transfers", u.passes, u.copies, fewest, ratio, u.transfers)
	if ratio > 1.2 {
		t.Errorf("%d copies is %.2f times the fewest", u.copies, ratio)
	}
	for k, name := range []string{"replicas", "leaders"} {
		if lo, hi := u.extremes(kind(k)); lo < 0.93 || hi > 1.07 {
			t.Errorf("%s run from %.2f to %.2f of the mean", name, lo, hi)
		}
	}
}

func TestNewStoresFillUp(t *testing.T) {
	for _, c := range []struct{ stores, added, ranges, voters int }{
		{3, 1, 30, 3}, {3, 1, 8, 3}, {3, 2, 64, 3}, {3, 1, 1000, 3}, {3, 6, 300, 3}, {5, 1, 100, 3}, {5, 1, 100, 5},
		{1, 1, 4, 1}, {1, 4, 100, 1}, {10, 1, 100, 1}, {20, 1, 200, 3}, {20, 2, 2000, 3}, {200, 1, 2000, 3}, {200, 1, 2000, 1},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			w := &world{t: t}
			w.addNodes(c.stores, "")
			w.addRanges(c.ranges, voters([]rangedesc.StoreID{1, 2, 3, 4, 5}[:c.voters]...), Goal{})
			w.scatter(w.ranges, false)
			w.addNodes(c.added, "")
			u := upkeep{world: w, perPass: 4}
			fewest, ratio := u.settle(300)
			replicas, leaders := w.gaps()
			t.Logf("%d passes, %d copies against %d (%.2f), %d transfers, gaps %d and %d", u.passes, u.copies, fewest, ratio, u.transfers, replicas, leaders)
			mean := c.ranges / len(w.stores)
			if replicas > 2+mean*c.voters/25 || leaders > 3+mean/25 || u.copies > fewest*6/5+8 {
				t.Errorf("too uneven, or too many copies:\n%s", w.counts())
			}
		})
	}
}

// BenchmarkSimulation is the full size. One run takes minutes:
//
//	go test ./internal/cluster/placement -run '^$' -bench 'Simulation$' -benchtime 1x
func BenchmarkSimulation(b *testing.B) {
	for b.Loop() {
		u, fewest, ratio := simulate(b, 1000, 1_000_000)
		lo, hi := u.extremes(replicas)
		leadLo, leadHi := u.extremes(leaders)
		for unit, value := range map[string]float64{
			"passes": float64(u.passes), "copies": float64(u.copies), "fewest": float64(fewest), "copies/fewest": ratio,
			"transfers": float64(u.transfers), "min-replicas/mean": lo, "max-replicas/mean": hi,
			"min-leaders/mean": leadLo, "max-leaders/mean": leadHi,
			"planning-s": u.planning.Seconds(), "ns/range": float64(u.planning) / float64(u.looks),
			"slowest-node-pass-ms": u.slowest.Seconds() * 1000,
		} {
			b.ReportMetric(value, unit)
		}
	}
}

// BenchmarkAtRest is the cost of finding that a range needs nothing, where it
// cannot be spread further and one zone has to stay fuller than the other.
func BenchmarkAtRest(b *testing.B) {
	for _, stores := range []int{10, 100, 1000, 10_000} {
		b.Run(fmt.Sprint("stores=", stores), func(b *testing.B) {
			w := &world{t: b}
			w.addNodes(stores/5, "zone=a")
			w.addNodes(stores-stores/5, "zone=b")
			w.addRanges(1, voters(1, 2, rangedesc.StoreID(stores)), Goal{})
			w.ranges[0].Goal.Require = []string{"zone=a", "zone=b"}
			for i := range w.stores {
				w.stores[i].Replicas, w.stores[i].Leaders = 1000, 300
			}
			w.addNode(1, "zone=c")
			c := NewCluster(w.stores)
			for b.Loop() {
				if len(c.Repair(w.ranges[0], nil).To.Voters)+len(c.Balance(w.ranges[0], nil).To.Voters) > 0 {
					b.Fatal("the range moved")
				}
			}
		})
	}
}
