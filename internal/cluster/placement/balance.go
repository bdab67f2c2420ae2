package placement

import (
	"fmt"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

// Every node balances the ranges that it leads, at once and on stale counts. If
// each picked the emptiest store, that store would be swamped. So there are two
// ways for a range to move:
//
//   - By lot. A replica draws one of the stores that could take it, and goes
//     there with a chance of gain × gap / count. Over the whole cluster that asks
//     for no more moves than it takes to close each gap. The draw is a hash of
//     the range, the counts and the pass.
//   - By duty. Lots are slow to close a small gap. So the fullest store also
//     gives to the emptiest, from the ranges that it leads or, if it leads none,
//     from those of the busiest leader. That is one node, which knows its own moves.
//
// A store is compared only with those that could take the replica. So a zone
// that has to carry more than the others still evens out within itself.
const (
	// deadBand is the gap, as a part of two stores' mean count, that is left alone.
	deadBand = 0.03
	// gain is below one because the last pass's moves may not be counted yet.
	gain = 0.5
)

// Balance returns one move, of a replica or of the leadership, that makes the
// stores' counts more even. It is for a range that needs no repair, and keeps
// its spread and its leader's preference. With true counts every move lowers the
// sum of the squares of the replica counts, or keeps it and lowers that of the
// leader counts, so balancing ends.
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
		s.now.lead(i)
		return Verdict{To: s.now.placement(), Reason: fmt.Sprintf("balance leaders from %v to %v", r.Leader, s.now.stores[0].ID)}
	}
	return Verdict{}
}

// apart reports whether two counts differ by enough to act on.
func apart(from, to int) bool {
	return from > to+1 && float64(from-to) > deadBand*float64(from+to)/2
}

// outlet returns the store to which the i-th replica should go, or nil.
func (r *subject) outlet(i int) *store {
	from := r.now.stores[i]
	if from.Replicas <= r.c.fewest || !apart(from.Replicas, r.c.fewest) {
		return nil
	}
	within, rank := "", r.Goal.rank(from)
	if i == 0 && !slices.ContainsFunc(r.now.stores[1:r.now.voters], func(s *store) bool { return r.Goal.rank(s) <= rank }) {
		within = r.Goal.preferred(rank)
	}
	p := r.c.pool(&r.Goal, within)
	keepsSpread := r.spreadGuard()
	pieces := slices.DeleteFunc(r.c.cut(p, slices.Delete(slices.Clone(r.now.stores), i, i+1)),
		func(e extent) bool { return !keepsSpread(i, p.stores[e.lo]) })
	peers := p.census(replicas, pieces...) // With from, unless it is full.
	if peers.n == 0 {
		return nil
	}
	fits := func(s *store) bool {
		return apart(from.Replicas, s.Replicas) && !r.shuns(s) && r.takes(s) && !r.now.onNode(s, from)
	}
	if to := peers.emptiest; !fuller(peers.fullest, from, replicas) && fits(to) && r.onDuty() &&
		(i == 0 || from.Leaders <= 0 && !r.now.stores[0].Full && r.leadsMost(r.c.pool(&Goal{}, ""))) {
		// The duty is another's if a fuller store could give this range instead.
		if !slices.ContainsFunc(r.now.stores, func(s *store) bool {
			return fuller(s, from, replicas) && !r.now.onNode(to, s) && keepsSpread(slices.Index(r.now.stores, s), to)
		}) {
			return to
		}
	}
	to := p.nth(pieces, int(hash(r.Desc.RangeID, r.c.Pass, int(from.ID), peers.sum, from.Replicas)%uint64(peers.n)))
	// A store above the mean would have to pass the replica on, and one below it
	// would want a replica back. That is not ruled out, for the mean may be held
	// up by stores that can give nothing.
	odds := 1.0
	if from.Replicas*peers.n < peers.sum {
		odds = 0.25
	}
	if !fits(to) || !from.Full && to.Replicas*peers.n >= peers.sum || !r.wins(replicas, from, to, odds) {
		return nil
	}
	return to
}

// spreadGuard returns a test of whether the i-th replica can go to a store at no
// cost in spread.
func (r *subject) spreadGuard() func(i int, to *store) bool {
	limit, trial := r.c.crowding(r.now), r.now.clone()
	return func(i int, to *store) bool {
		trial.stores[i] = to
		after := r.c.crowding(trial)
		trial.stores[i] = r.now.stores[i]
		return after.compare(limit) <= 0
	}
}

// heir returns the position of the voter that should take over, or zero.
func (r *subject) heir() int {
	voters, best := r.now.stores[:r.now.voters], 0
	leader := voters[0]
	for i, s := range voters {
		if s.Leaders < voters[best].Leaders && r.fitter(s, leader) <= 0 {
			best = i
		}
	}
	if !apart(leader.Leaders, voters[best].Leaders) {
		return 0
	}
	duty := r.onDuty() && r.leadsMost(r.c.pool(&r.Goal, r.Goal.preferred(r.Goal.rank(leader))))
	if !duty && !r.wins(leaders, leader, voters[best], 1/float64(len(voters)-1)) {
		return 0
	}
	return best
}

// onDuty is false in one pass in four. Under rules that overlap, two stores can
// each be the fullest of their peers, and this keeps them out of step.
func (r *subject) onDuty() bool {
	return r.c.Pass == 0 || hash(0, r.c.Pass, int(r.Leader))%4 != 0
}

// leadsMost reports whether no store of p leads more than the leader's.
func (r *subject) leadsMost(p *pool) bool {
	peers := p.census(leaders, extent{0, int32(len(p.stores))})
	return peers.n == 0 || !fuller(peers.fullest, r.now.stores[0], leaders)
}

// wins draws the lot for a move between two stores, with its chance scaled by odds.
func (r *subject) wins(k kind, from, to *store, odds float64) bool {
	have, other := from.count(k), to.count(k)
	draw := hash(r.Desc.RangeID, r.c.Pass, int(r.Desc.Generation), int(from.ID), int(to.ID), have, other)
	return float64(draw>>11)/(1<<53)*float64(have) < odds*gain*float64(have-other)
}
