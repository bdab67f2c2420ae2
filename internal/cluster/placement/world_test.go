package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangekit/rangekit/rangedesc"
)

// failer is what testing.T, testing.B and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world is the true state of a cluster. Store i has ID i+1, and so has range i.
type world struct {
	t      failer
	stores []Store
	ranges []Range
}

func (w *world) store(id rangedesc.StoreID) *Store { return &w.stores[id-1] }

// addNode adds a live node with n stores.
func (w *world) addNode(n int, locality string) {
	node := rangedesc.NodeID(len(w.stores) + 1)
	for range n {
		w.stores = append(w.stores, Store{ID: rangedesc.StoreID(len(w.stores) + 1), Node: node, Locality: locality, Live: true})
	}
}

func (w *world) addNodes(n int, locality string) {
	for range n {
		w.addNode(1, locality)
	}
}

// addRanges adds n ranges at p. A goal of no voters becomes p's counts.
func (w *world) addRanges(n int, p rangedesc.Placement, g Goal) {
	if g.Voters == 0 {
		g.Voters, g.NonVoters = len(p.Voters), len(p.NonVoters)
	}
	for range n {
		w.ranges = append(w.ranges, Range{Goal: g, Desc: rangedesc.Descriptor{RangeID: rangedesc.RangeID(len(w.ranges) + 1)}})
		w.put(&w.ranges[len(w.ranges)-1], p)
	}
}

// resize gives r another footprint.
func (w *world) resize(r *Range, f Footprint) {
	for i, id := range members(r.at()) {
		w.store(id).Bytes += f.Bytes - r.Bytes
		w.store(id).Used += f.Bytes - r.Bytes
		w.store(id).Load += f.load(i) - r.load(i)
	}
	r.Footprint = f
}

func voters(ids ...rangedesc.StoreID) rangedesc.Placement { return rangedesc.Placement{Voters: ids} }

func (r Range) at() rangedesc.Placement { return r.Desc.Placement(r.Leader) }

func members(p rangedesc.Placement) []rangedesc.StoreID { return slices.Concat(p.Voters, p.NonVoters) }

// put moves r to p, which must be legal, and keeps the stores' counts true.
func (w *world) put(r *Range, p rangedesc.Placement) {
	w.t.Helper()
	count := func(n int) {
		for i, id := range members(r.at()) {
			s := w.store(id)
			s.Replicas += n
			s.Bytes += int64(n) * r.Bytes
			s.Used += int64(n) * r.Bytes
			s.Load += float64(n) * r.load(i)
			if id == r.Leader {
				s.Leaders += n
			}
		}
	}
	count(-1)
	if !r.at().SameStores(p) {
		r.Desc.Generation++
	}
	r.Leader, r.Desc.Replicas = p.Voters[0], nil
	for i, id := range members(p) {
		replica := rangedesc.Replica{NodeID: w.store(id).Node, StoreID: id, ReplicaID: rangedesc.ReplicaID(i + 1)}
		if i >= len(p.Voters) {
			replica.Type = rangedesc.NonVoter
		}
		r.Desc.Replicas, r.Desc.NextReplicaID = append(r.Desc.Replicas, replica), replica.ReplicaID+1
	}
	count(1)
	if err := r.Desc.Validate(); err != nil {
		w.t.Fatalf("%v: %v", p, err)
	}
}

// scatter scatters ranges, which are some of w's, and returns how many changed.
func (w *world) scatter(ranges []Range, keepLeaders bool, avoid ...rangedesc.StoreID) (moved int) {
	w.t.Helper()
	s := NewSpread(ranges, w.stores, keepLeaders)
	for i := range ranges {
		to, err := s.Plan(ranges[i], avoid)
		if err != nil {
			w.t.Fatalf("%v", err)
		}
		if len(to.Voters) == 0 {
			continue
		}
		moved++
		w.put(&ranges[i], to)
		if again, err := s.Plan(ranges[i], avoid); err != nil || len(again.Voters) > 0 {
			w.t.Fatalf("%v went to %v, and is then sent to %v (%v)", ranges[i].Desc.RangeID, to, again, err)
		}
	}
	return moved
}

// gaps returns how far apart the live stores' replica counts are, and their leader counts.
func (w *world) gaps() (replicas, leaders int) {
	var r, l []int
	for _, s := range w.stores {
		if s.Live && !s.Draining {
			r, l = append(r, s.Replicas), append(l, s.Leaders)
		}
	}
	return slices.Max(r) - slices.Min(r), slices.Max(l) - slices.Min(l)
}

func (w *world) counts() string {
	var r, l strings.Builder
	for _, s := range w.stores {
		fmt.Fprintf(&r, " %v=%d", s.ID, s.Replicas)
		fmt.Fprintf(&l, " %v=%d", s.ID, s.Leaders)
	}
	return fmt.Sprintf("replicas:%s\nleaders: %s\n", &r, &l)
}

func (w *world) String() string {
	var b strings.Builder
	for _, s := range w.stores {
		fmt.Fprintf(&b, "%+v\n", s)
	}
	for _, r := range w.ranges {
		fmt.Fprintf(&b, "%v %v %+v pinned=%v broken=%v\n", r.Desc.RangeID, r.at(), r.Goal, r.Pinned, r.Broken)
	}
	return b.String()
}
