package placement

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rangekit/rangekit/rangedesc"
)

// TestMain fixes rapid's seed. The flags -rapid.seed and -rapid.checks override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// variety says what a generated world may have.
type variety struct{ localities, siblings, faults, goals bool }

var everything = variety{true, true, true, true}

func drawWorld(t *rapid.T, v variety) *world {
	upTo := func(lo, hi int, label string) int { return rapid.IntRange(lo, hi).Draw(t, label) }
	seldom := func(label string) bool { return upTo(0, 9, label) == 5 }
	w := &world{t: t}
	nodes := upTo(1, 9, "nodes")
	for range nodes {
		n, locality := 1, ""
		if v.siblings {
			n = upTo(1, 3, "stores")
		}
		if v.localities {
			locality = fmt.Sprintf("region=%d,zone=%d", upTo(0, 2, "region"), upTo(0, 1, "zone"))
		}
		w.addNode(n, locality)
	}
	places := rapid.SliceOfN(rapid.SampledFrom([]string{"region=0", "region=1", "region=2,zone=0", "zone=1"}), 0, 2)
	for range upTo(1, 6, "batches") {
		var ids []rangedesc.StoreID
		for _, s := range rapid.Permutation(w.stores).Draw(t, "order") {
			if !slices.ContainsFunc(ids, func(id rangedesc.StoreID) bool { return w.store(id).Node == s.Node }) {
				ids = append(ids, s.ID)
			}
		}
		n := upTo(1, min(nodes, 5), "voters")
		p := rangedesc.Placement{Voters: ids[:n], NonVoters: ids[n:][:upTo(0, min(nodes-n, 2), "non-voters")]}
		var g Goal
		if v.goals {
			g = Goal{upTo(0, 5, "goal"), upTo(0, 2, "non-voter goal"), places.Draw(t, "require"), places.Draw(t, "prefer")}
		}
		w.addRanges(upTo(1, 12, "ranges"), p, g)
		if last := &w.ranges[len(w.ranges)-1]; v.faults && seldom("broken") {
			last.Broken = ids[n-1 : n]
		}
	}
	for i := range w.stores {
		if s := &w.stores[i]; v.faults {
			s.Dead, s.Draining, s.Full = seldom("dead"), seldom("draining"), seldom("full")
			s.Live = !s.Dead && !seldom("silent")
		}
	}
	return w
}

// pairs counts the pairs of stores that share a region, and then a zone.
func (w *world) pairs(ids []rangedesc.StoreID) []int {
	n := make([]int, 2)
	for i, a := range ids {
		for _, b := range ids[:i] {
			x, y := w.store(a).Locality, w.store(b).Locality
			if strings.Split(x, ",")[0] == strings.Split(y, ",")[0] {
				n[0]++
			}
			if x == y {
				n[1]++
			}
		}
	}
	return n
}

func (w *world) narrower(to, from rangedesc.Placement) bool {
	measure := func(p rangedesc.Placement) []int { return slices.Concat(w.pairs(p.Voters), w.pairs(members(p))) }
	return slices.Compare(measure(to), measure(from)) > 0
}

func (w *world) allowed(r Range, id rangedesc.StoreID) bool {
	return len(r.Goal.Require) == 0 || slices.ContainsFunc(r.Goal.Require, func(l string) bool { return strings.Contains(w.store(id).Locality, l) })
}

func (w *world) lost(r Range, id rangedesc.StoreID) bool {
	s := w.store(id)
	return s.Dead || s.Draining && !s.Live || slices.Contains(r.Broken, id)
}

func (w *world) up(r Range, id rangedesc.StoreID) bool { return w.store(id).Live && !w.lost(r, id) }

func (w *world) quorum(r Range, p rangedesc.Placement) bool {
	down := slices.DeleteFunc(slices.Clone(p.Voters), func(id rangedesc.StoreID) bool { return w.up(r, id) })
	return 2*len(down) < len(p.Voters)
}

// checkMove has the rules that every planner obeys.
func (w *world) checkMove(r Range, to rangedesc.Placement) {
	w.t.Helper()
	from := r.at()
	for _, id := range members(to) {
		s, fresh := w.store(id), !slices.Contains(members(from), id)
		promoted := slices.Contains(to.Voters, id) && !slices.Contains(from.Voters, id)
		if fresh && s.Full || (fresh || promoted) && (!w.up(r, id) || s.Draining || !w.allowed(r, id)) {
			w.t.Fatalf("%v: %v to %v uses %v\n%v", r.Desc.RangeID, from, to, id, w)
		}
	}
	if w.quorum(r, from) && (!w.quorum(r, to) || to.Voters[0] != r.Leader && !w.up(r, to.Voters[0])) {
		w.t.Fatalf("%v: %v to %v is not available\n%v", r.Desc.RangeID, from, to, w)
	}
}

func drawAvoid(t *rapid.T, w *world) []rangedesc.StoreID {
	return rapid.SliceOfN(rapid.Map(rapid.SampledFrom(w.stores), func(s Store) rangedesc.StoreID { return s.ID }), 0, 2).Draw(t, "avoid")
}

func TestScatterObeysTheRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, everything)
		keep := rapid.Bool().Draw(t, "keepLeaders")
		w.ranges[0].Pinned = rapid.Bool().Draw(t, "pinned")
		before := slices.Clone(w.ranges)
		w.scatter(w.ranges, keep, drawAvoid(t, w)...)
		for i, r := range before {
			from, to := r.at(), w.ranges[i].at()
			w.checkMove(r, to)
			forced := slices.ContainsFunc(members(from), func(id rangedesc.StoreID) bool { return w.lost(r, id) || !w.allowed(r, id) })
			if len(to.Voters) != len(from.Voters) || len(to.NonVoters) != len(from.NonVoters) || w.narrower(to, from) && !forced ||
				(keep || r.Pinned) && to.Voters[0] != r.Leader || r.Pinned && !to.SameStores(from) {
				t.Fatalf("%v went from %v to %v\n%v", r.Desc.RangeID, from, to, w)
			}
		}
	})
}

func TestScatterTwiceMovesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, everything)
		keep := rapid.Bool().Draw(t, "keepLeaders")
		span := w.ranges[rapid.IntRange(0, len(w.ranges)-1).Draw(t, "start"):]
		w.scatter(span, keep)
		if n := w.scatter(span, keep); n > 0 {
			t.Fatalf("%d ranges moved again\n%v", n, w)
		}
	})
}

func TestScatterEndsWithinOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, variety{siblings: rapid.Bool().Draw(t, "siblings")})
		w.scatter(w.ranges, false)
		// A node holds each range once at most, which may cap its stores below the
		// mean. Stores are even if, wherever two differ by more than one, the
		// lighter's node has every range that the heavier has.
		for _, r := range w.ranges {
			for _, from := range r.Desc.Replicas {
				for _, to := range w.stores {
					taken := slices.ContainsFunc(r.Desc.Replicas, func(o rangedesc.Replica) bool { return o != from && o.NodeID == to.Node })
					if !taken && w.store(from.StoreID).Replicas > to.Replicas+1 {
						t.Fatalf("%v could go from %v to %v\n%v", r.Desc.RangeID, from.StoreID, to.ID, w)
					}
				}
			}
		}
		// Even replicas come first. They can pile the ranges that have few replicas on
		// a node with several stores, and those ranges' leaders with them.
		tied := slices.ContainsFunc(w.stores, func(s Store) bool { return int(s.Node) != int(s.ID) }) &&
			slices.ContainsFunc(w.ranges, func(r Range) bool { return len(r.Desc.Replicas) != len(w.ranges[0].Desc.Replicas) })
		if replicas, leaders := w.gaps(); leaders > 1 && !tied || replicas > 1 && w.roomToBeEven() {
			t.Fatalf("uneven:\n%v", w)
		}
	})
}

// roomToBeEven is a sufficient test, after Gale and Ryser, that a cluster without
// localities can have its replica counts within one: however the odd replicas
// fall, the k largest nodes are owed no more than k of each range.
func (w *world) roomToBeEven() bool {
	total, perNode := 0, map[rangedesc.NodeID]int{}
	for _, s := range w.stores {
		total += s.Replicas
		perNode[s.Node]++
	}
	var sizes []int
	for _, n := range perNode {
		sizes = append(sizes, -n)
	}
	slices.Sort(sizes)
	stores := 0
	for k, n := range sizes {
		stores -= n
		room := 0
		for _, r := range w.ranges {
			room += min(k+1, len(r.Desc.Replicas))
		}
		if stores*(total/len(w.stores))+min(stores, total%len(w.stores)) > room {
			return false
		}
	}
	return true
}

// repair repairs every range once.
func (w *world) repair() {
	for i := range w.ranges {
		if v := NewCluster(w.stores).Repair(w.ranges[i], nil); len(v.To.Voters) > 0 {
			w.put(&w.ranges[i], v.To)
		}
	}
}

func TestRepairIsSafeAndTakesOneStep(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, everything)
		avoid := drawAvoid(t, w)
		for i, r := range w.ranges {
			v := NewCluster(w.stores).Repair(r, avoid)
			if len(v.To.Voters) == 0 {
				continue
			}
			from := r.at()
			w.checkMove(r, v.To)
			// Only a broken replica goes with none in its place, and only if the other voters are all up.
			least := min(len(from.Voters), r.Goal.Voters)
			if !slices.ContainsFunc(v.To.Voters, func(id rangedesc.StoreID) bool { return !w.up(r, id) }) {
				least -= len(slices.DeleteFunc(slices.Clone(r.Broken), func(id rangedesc.StoreID) bool {
					return !w.store(id).Live || !slices.Contains(from.Voters, id)
				}))
			}
			if !w.quorum(r, from) || v.Reason == "" || len(v.To.Voters) < least || len(v.To.Voters) > r.Goal.Voters {
				t.Fatalf("%v: %+v\n%v", r.Desc.RangeID, v, w)
			}
			for _, id := range from.Voters {
				if !w.store(id).Live && !w.lost(r, id) && len(from.Voters) <= r.Goal.Voters && !slices.Contains(v.To.Voters, id) {
					t.Fatalf("%v: %+v drops %v for a short outage\n%v", r.Desc.RangeID, v, id, w)
				}
			}
			w.put(&w.ranges[i], v.To)
			if slices.ContainsFunc(avoid, func(id rangedesc.StoreID) bool { return slices.Contains(members(v.To), id) }) {
				continue // A store of last resort may take a better role once it has the replica.
			}
			if next := NewCluster(w.stores).Repair(w.ranges[i], avoid); len(next.To.Voters) > 0 || next.Unmet != v.Unmet {
				t.Fatalf("%v at %v, avoiding %v: %+v and then %+v\n%v", r.Desc.RangeID, from, avoid, v, next, w)
			}
		}
	})
}

func TestRepairFindsTheWidestSpread(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, variety{localities: true, goals: true})
		w.repair()
		for _, r := range w.ranges {
			if NewCluster(w.stores).Repair(r, nil).Unmet != "" {
				continue
			}
			for set := range 1 << len(w.stores) {
				var ids []rangedesc.StoreID
				for i, s := range w.stores {
					if set>>i&1 == 1 && w.allowed(r, s.ID) {
						ids = append(ids, s.ID)
					}
				}
				if len(ids) == r.Goal.Voters && slices.Compare(w.pairs(ids), w.pairs(r.at().Voters)) < 0 {
					t.Fatalf("%v would be wider on %v\n%v", r.Desc.RangeID, ids, w)
				}
			}
		}
	})
}

func TestShortOutageMovesNoReplica(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, variety{localities: true, siblings: true, goals: true})
		w.repair()
		for _, id := range drawAvoid(t, w) {
			w.store(id).Live = false
		}
		for _, r := range w.ranges {
			if v := NewCluster(w.stores).Repair(r, nil); len(v.To.Voters) > 0 && !v.To.SameStores(r.at()) {
				t.Fatalf("%v: %+v\n%v", r.Desc.RangeID, v, w)
			}
		}
	})
}

func TestNothingMovesAfterAScatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, variety{localities: true, siblings: true, goals: true})
		w.repair()
		w.scatter(w.ranges, false)
		c := NewCluster(w.stores)
		for _, r := range w.ranges {
			if repair, balance := c.Repair(r, nil), c.Balance(r, nil); len(repair.To.Voters)+len(balance.To.Voters) > 0 {
				t.Fatalf("%v: repair %+v, balance %+v\n%v", r.Desc.RangeID, repair, balance, w)
			}
		}
	})
}

func TestUpkeepStopsOnStaleCounts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, everything)
		u := upkeep{world: w, perPass: 4, patience: rapid.IntRange(0, 5).Draw(t, "patience"), check: func(r Range, to rangedesc.Placement, balancing bool) {
			w.checkMove(r, to)
			if balancing && w.narrower(to, r.at()) {
				t.Fatalf("%v: %v is narrower than %v", r.Desc.RangeID, to, r.at())
			}
		}}
		u.run(300)
	})
}
