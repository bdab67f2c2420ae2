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
//     there with a chance of gain × gap / level. Over the whole cluster that asks
//     for no more moves than it takes to close each gap. The draw is a hash of
//     the range, the figures and the pass.
//   - By duty. Lots are slow to close a small gap. So the fullest store also
//     gives to the emptiest, from the ranges that it leads or, if it leads none,
//     from those of the busiest leader. That is one node, which knows its own moves.
//
// A store is compared only with those that could take the replica. So a zone
// that has to carry more than the others still evens out within itself.
const (
	// deadBand is the gap, as a part of two stores' mean level, that is left alone.
	deadBand = 0.03
	// gain is below one because the last pass's moves may not be counted yet.
	gain = 0.5
	// A move must fit into its gap this many times. One that only just did would be undone
	// by the next few writes.
	leeway = 1.25
)

// Balance returns one move, of a replica or of the leadership, that makes the stores more even in the
// share of their disks that is used, or else in the ranges that they lead. It is for a range that needs no
// repair. It keeps the range's spread and its leader's preference, and overloads no store.
//
// With true figures every move lowers the sum over the stores of weight² / room, or keeps it and
// lowers that of the squares of the leader counts, so balancing ends.
func (c *Cluster) Balance(r Range, avoid []rangedesc.StoreID) Verdict {
	s := c.subject(&r, avoid)
	if !s.settled() {
		return Verdict{}
	}
	var best Verdict
	widest := 0.0
	for i, from := range s.now.stores {
		to := s.outlet(i)
		if to == nil {
			continue
		}
		next, gap := s.now.replacing(i, to), from.level(space)-to.level(space)
		s.elect(next, s.successor)
		if gap > widest && (c.pressed(from) || !s.overloads(next)) {
			widest = gap
			best = Verdict{To: next.placement(), Reason: fmt.Sprintf("balance replicas from %v to %v", from.ID, to.ID)}
		}
	}
	if widest > 0 {
		return best
	}
	if i := s.heir(); i > 0 {
		return Verdict{To: s.now.ledBy(i).placement(), Reason: fmt.Sprintf("balance leaders from %v to %v", r.Leader, s.now.stores[i].ID)}
	}
	return Verdict{}
}

// settled reports whether the range is in a state for moves that can wait.
func (r *subject) settled() bool {
	return !r.Pinned && !r.Desc.Changing() && r.now.voters > 0 && r.now.stores[0].ID == r.Leader &&
		!slices.ContainsFunc(r.now.stores, func(s *store) bool { return !r.sound(s) })
}

// beyondDeadBand reports whether one level is above another by enough to act on.
func beyondDeadBand(from, to float64) bool { return from-to > deadBand*(from+to)/2 }

// apart reports whether it is worth moving so much from one store to another.
func apart(from, to gauge, amount float64) bool {
	half := leeway * amount / 2
	return beyondDeadBand(from.level(), to.level()) && (from.amount-half)/from.room > (to.amount+half)/to.room
}

// outlet returns the store to which the i-th replica should go, or nil.
func (r *subject) outlet(i int) *store {
	from := r.now.stores[i]
	if !beyondDeadBand(from.level(space), r.c.lowest) {
		return nil
	}
	keepsSpread := r.spreadGuard()
	p, pieces := r.takers(i, keepsSpread)
	peers := p.census(space, pieces...) // With from, unless it is full.
	if peers.n == 0 {
		return nil
	}
	fits := func(s *store) bool {
		weight := r.c.weigh(r.Bytes, 1) * max(from.leverage(), s.leverage())
		return apart(from.gauge(space), s.gauge(space), weight) && r.mayReplace(from, s)
	}
	if to := peers.emptiest; !fuller(peers.fullest, from, space) && fits(to) && r.onDuty() &&
		(i == 0 || from.Leaders <= 0 && !r.now.stores[0].Full && r.leadsMost(r.c.pool(&Goal{}, ""))) {
		// The duty is another's if a fuller store could give this range instead.
		if !slices.ContainsFunc(r.now.stores, func(s *store) bool {
			return fuller(s, from, space) && !r.now.onNode(to, s) && keepsSpread(slices.Index(r.now.stores, s), to)
		}) {
			return to
		}
	}
	to := p.nth(pieces, int(hash(r.Desc.RangeID, r.c.Pass, int(from.ID), int(peers.sum.amount), from.Replicas)%uint64(peers.n)))
	// A store above the mean would have to pass the replica on, and one below it
	// would want a replica back. That is not ruled out, for the mean may be held
	// up by stores that can give nothing.
	odds, mean := 1.0, peers.sum.level()
	if from.level(space) < mean {
		odds = 0.25
	}
	if !fits(to) || !from.Full && to.level(space) >= mean || !r.wins(space, from, to, odds) {
		return nil
	}
	return to
}

// takers returns the open stores that could have the i-th replica, as pieces of a pool. They
// include its own.
func (r *subject) takers(i int, keepsSpread func(int, *store) bool) (*pool, []extent) {
	within, rank := "", r.Goal.rank(r.now.stores[i])
	if i == 0 && !slices.ContainsFunc(r.now.stores[1:r.now.voters], func(s *store) bool { return r.Goal.rank(s) <= rank }) {
		within = r.Goal.preferred(rank)
	}
	p := r.c.pool(&r.Goal, within)
	pieces := r.c.cut(p, slices.Delete(slices.Clone(r.now.stores), i, i+1))
	return p, slices.DeleteFunc(pieces, func(e extent) bool { return !keepsSpread(i, p.stores[e.lo]) })
}

// mayReplace reports whether one of the takers may be given the replica on from.
func (r *subject) mayReplace(from, to *store) bool {
	return to != from && !r.shuns(to) && r.takes(to) && !r.now.onNode(to, from)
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
		if s.Leaders < voters[best].Leaders && r.fitter(s, leader) <= 0 && !r.overloads(r.now.ledBy(i)) {
			best = i
		}
	}
	if !apart(leader.gauge(leaders), voters[best].gauge(leaders), 1) {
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
	have, other := from.gauge(k), to.gauge(k)
	draw := hash(r.Desc.RangeID, r.c.Pass, int(r.Desc.Generation), int(from.ID), int(to.ID), int(have.amount), int(other.amount))
	// The smaller of two disks sets how much it takes to close their gap.
	gap := (have.level() - other.level()) * 2 * have.room * other.room / (have.room + other.room)
	return float64(draw>>11)/(1<<53)*have.amount < odds*gain*gap
}
