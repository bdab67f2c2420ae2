package placement

import (
	"fmt"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

// Every node balances the ranges that it leads, at once and on stale counts. If
// each picked the emptiest store, that store would be swamped. So a replica
// looks at a few of the n stores that could take it, picked by a hash, and goes
// to one with a chance of about gap / (n × load). Summed over all the replicas
// in the cluster, that asks for just enough moves to close each gap.
//
// A store is compared only with those that could take the replica. So a zone
// that has to carry more than the others still evens out within itself.
const (
	// deadBand is the gap, as a part of two stores' mean count, that is left alone.
	deadBand = 0.03
	// looks is how many stores a replica looks at.
	looks = 4
	// The same counts give the same draws, so a few ranges could all lose and
	// leave a gap for good. eagerness / n is added to each gap against that. It
	// fades as there come to be enough nodes to stampede.
	eagerness = 16
)

// Balance returns one move, of a replica or of the leadership, that makes the
// stores' counts more even. It is for a range that needs no repair, and never
// makes it need one. With true counts every move lowers the sum of the squares
// of the replica counts, or keeps it and lowers that of the leaders, so it ends.
func (c *Cluster) Balance(r Range, avoid []rangedesc.StoreID) Verdict {
	s := c.subject(&r, avoid)
	if r.Pinned || r.Desc.Changing() || s.now.voters == 0 || s.now.stores[0].ID != r.Leader ||
		slices.ContainsFunc(s.now.stores, func(st *store) bool { return !s.sound(st) }) {
		return Verdict{}
	}
	var from, to *store
	for i, st := range s.now.stores {
		if t := s.outlet(i); t != nil && (to == nil || st.Replicas-t.Replicas > from.Replicas-to.Replicas) {
			from, to = st, t
		}
	}
	if to != nil {
		s.now.stores[slices.Index(s.now.stores, from)] = to
		s.elect(s.now, s.successor)
		return Verdict{To: s.now.placement(), Reason: fmt.Sprintf("balance replicas from %v to %v", from.ID, to.ID)}
	}
	if i := s.heir(); i > 0 {
		s.now.swap(0, i)
		return Verdict{To: s.now.placement(), Reason: fmt.Sprintf("balance leaders from %v to %v", r.Leader, s.now.stores[0].ID)}
	}
	return Verdict{}
}

// apart reports whether two counts differ by enough to act on.
func apart(from, to int) bool {
	return from-to > 1 && float64(from-to) > deadBand*float64(from+to)/2
}

// outlet returns the store to which the i-th replica should go, or nil.
func (r *subject) outlet(i int) *store {
	from := r.now.stores[i]
	if from.Replicas <= r.c.fewest || !apart(from.Replicas, r.c.fewest) {
		return nil
	}
	within := ""
	rank := r.Goal.rank(from)
	if i == 0 && !slices.ContainsFunc(r.now.stores[1:r.now.voters], func(s *store) bool { return r.Goal.rank(s) <= rank }) {
		within = r.Goal.preferred(rank)
	}

	// The pieces that would keep the spread. They include from, unless it is full.
	limit, trial := r.c.crowding(r.now), r.now.clone()
	pieces := r.c.cut(r.c.pool(&r.Goal, within), slices.Delete(slices.Clone(r.now.stores), i, i+1))
	pieces = slices.DeleteFunc(pieces, func(p piece) bool {
		trial.stores[i] = p[0]
		return r.c.crowding(trial).compare(limit) > 0
	})
	n := 0
	for _, p := range pieces {
		n += len(p)
	}

	var to *store
	draw := hash(r.Desc.RangeID, int(r.Desc.Generation), int(from.ID), from.Replicas)
	seen := min(n, looks)
	for look := range seen {
		s := nth(pieces, (int(draw%uint64(n))+look*n/seen)%n)
		if !r.shuns(s) && r.takes(s) && !r.now.onNode(s, from) && (to == nil || s.Replicas < to.Replicas) {
			to = s
		}
	}
	if to == nil || !r.wins(replicas, from, to, max(seen, 2), n) {
		return nil
	}
	return to
}

func nth(pieces []piece, i int) *store {
	for i >= len(pieces[0]) {
		i, pieces = i-len(pieces[0]), pieces[1:]
	}
	return pieces[0][i]
}

// heir returns the position of the voter that should take over, or zero.
func (r *subject) heir() int {
	voters, best := r.now.stores[:r.now.voters], 0
	for i, s := range voters {
		if r.fitter(s, voters[0]) <= 0 && s.Leaders < voters[best].Leaders {
			best = i
		}
	}
	if !r.wins(leaders, voters[0], voters[best], len(voters), len(r.c.stores)) {
		return 0
	}
	return best
}

// wins reports whether this range is one of those that close the gap between
// two stores. to was the best of seen stores, out of n.
func (r *subject) wins(k kind, from, to *store, seen, n int) bool {
	have, other := from.count(k), max(0, to.count(k))
	if !apart(have, other) {
		return false
	}
	chance := (float64(have-other) + eagerness/float64(n)) / float64(have*seen)
	draw := hash(r.Desc.RangeID, int(r.Desc.Generation), int(from.ID), int(to.ID), have, other)
	return float64(draw>>11) < chance*(1<<53)
}
