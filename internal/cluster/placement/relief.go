package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

// These are multiples of the stores' mean load.
const (
	// A store above hotAbove sheds load until it is below calmBelow. Balancing takes none above
	// calmBelow, so it cannot undo that. While the cluster is unsettled, one above warmAbove sheds
	// too. So none comes to rest so near to hotAbove that noise would later move something.
	hotAbove, warmAbove, calmBelow = 1.2, 1.12, 1.06
	// leastGain is by how much a move must lower the higher of its two stores' loads. A lighter
	// range need only lower it by its own load.
	leastGain = 0.05
	// slight is a load that is not worth copying data for.
	slight = 0.02
	// A range above splitAbove is cut into parts of partLoad. A lighter one is halved only
	// if nothing else relieves its store, and none below leastHalved is.
	splitAbove, partLoad, leastHalved = 0.75, 0.125, 0.25
)

const (
	// leastMeanLoad stands in for a lower mean. No store is hot with a load that any can bear.
	leastMeanLoad = 100
	// mostParts bounds one split.
	mostParts = 64
)

// measureLoad finds the mean load.
func (c *Cluster) measureLoad() {
	var sum, n float64
	for _, s := range c.stores {
		if s.Live {
			sum += s.Load
			s.reported = s.Load
		}
		if s.Live && !s.Draining {
			n++
		}
	}
	if sum == 0 || n == 0 {
		return
	}
	c.meanLoad = max(sum/n, leastMeanLoad)
}

// Loaded reports whether load plays a part.
func (c *Cluster) Loaded() bool { return c.meanLoad > 0 }

// Overloaded reports whether any store needs relief.
func (c *Cluster) Overloaded() bool {
	return slices.ContainsFunc(c.stores, c.sheds)
}

// Cool reports whether a range with this load would never be split for it, so that it may be made by a merge.
func (c *Cluster) Cool(load float64) bool { return load < partLoad/2*max(c.meanLoad, leastMeanLoad) }

// Relief is a move or a split that takes load off a store.
type Relief struct {
	Range   int // Its index.
	Verdict     // Zero for a split.
	Parts   int // For a split, how many of equal load to make.

	store *store // The one that it relieves.
}

// Relieve plans for all the ranges that one node leads, and assumes the moves. It touches only ranges whose load is
// steady. It splits those that are too heavy to place. Then it moves leaders, and only then data. If none
// of that helps a hot store, it halves the heaviest range there.
func (c *Cluster) Relieve(ranges []Range, avoid []rangedesc.StoreID) (plan []Relief) {
	var order []int
	for i := range ranges {
		if ranges[i].Steady {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ranges[b].load(0), ranges[a].load(0)) })
	helped := map[*store]bool{}
	sweep := func(remedy func(*subject) Relief) {
		order = slices.DeleteFunc(order, func(i int) (planned bool) {
			s := c.subject(&ranges[i], avoid)
			if !s.settled() {
				return false
			}
			relief := remedy(&s)
			if relief.store == nil {
				return false
			}
			if relief.Parts == 0 {
				c.Assume(s.Footprint, s.now.placement(), relief.To)
			}
			relief.Range = i
			plan = append(plan, relief)
			helped[relief.store] = true
			return true
		})
	}
	sweep((*subject).splitIfHeavy)
	sweep((*subject).shedLeadership)
	sweep((*subject).shedReplica)
	sweep((*subject).shedToNewVoter)
	sweep(func(s *subject) Relief { return s.halveIfStuck(helped) })
	return plan
}

// sheds reports whether a store is still to give load away.
func (c *Cluster) sheds(s *store) bool {
	return (c.hot(s) || c.Unsettled && s.reported > warmAbove*c.meanLoad) && s.Load > calmBelow*c.meanLoad
}

func (c *Cluster) hot(s *store) bool { return s.reported > hotAbove*c.meanLoad }

// eases reports whether it is worth moving a load between two stores.
func (c *Cluster) eases(from, to *store, load float64) bool {
	fills := to.Load+min(load, partLoad*c.meanLoad)/2 > calmBelow*c.meanLoad
	return load > 0 && !fills && to.Load+load <= from.Load-min(leastGain*c.meanLoad, load)
}

func (r *subject) splitIfHeavy() Relief {
	if !r.worthSplitting(0, splitAbove) {
		return Relief{}
	}
	return Relief{store: r.now.stores[0], Parts: int(min(math.Ceil(r.load(0)/(partLoad*r.c.meanLoad)), mostParts))}
}

// halveIfStuck halves a range for a hot store that has had no help, and could not give the range away whole.
func (r *subject) halveIfStuck(helped map[*store]bool) Relief {
	for i, s := range r.now.stores {
		if !helped[s] && r.worthSplitting(i, leastHalved) && r.easedBy(i) == nil {
			return Relief{store: s, Parts: 2}
		}
	}
	return Relief{}
}

// worthSplitting reports whether the i-th replica is on a hot store with at least so many times the mean
// load, and a store below the mean could take a part of it.
func (r *subject) worthSplitting(i int, least float64) bool {
	if s := r.now.stores[i]; !r.Divisible || !r.c.hot(s) || !r.c.sheds(s) || r.load(i) < least*r.c.meanLoad {
		return false
	}
	spare := func(s *store) bool { return s.Load < r.c.meanLoad }
	byLeading := i == 0 && r.Reads >= partLoad*r.c.meanLoad && spare(r.now.stores[r.lightestVoter()])
	return byLeading || r.lightTaker(i, spare) != nil
}

// easedBy returns a store to which it is worth moving the i-th replica, or nil.
func (r *subject) easedBy(i int) *store {
	return r.lightTaker(i, func(s *store) bool { return r.c.eases(r.now.stores[i], s, r.load(i)) })
}

// lightestVoter returns the position of the least loaded voter that is as fit to lead as the leader.
func (r *subject) lightestVoter() (best int) {
	for i, s := range r.now.stores[:r.now.voters] {
		if s.Load < r.now.stores[best].Load && r.fitter(s, r.now.stores[0]) <= 0 {
			best = i
		}
	}
	return best
}

func (r *subject) shedLeadership() Relief {
	i := r.lightestVoter()
	from, to := r.now.stores[0], r.now.stores[i]
	if !r.c.sheds(from) || !r.c.eases(from, to, r.Reads) {
		return Relief{}
	}
	return Relief{store: from, To: r.now.ledBy(i).placement(), Reason: fmt.Sprintf("move a busy leader from %v to %v", from.ID, to.ID)}
}

// shedReplica moves a replica off a hot store. The leader's node knows its own moves. But many nodes
// lead the ranges that another store follows, so they draw lots as balancing does.
func (r *subject) shedReplica() Relief {
	for i, from := range r.now.stores {
		if !r.c.sheds(from) || !r.weighty(i) {
			continue
		}
		to := r.easedBy(i)
		if to == nil || i > 0 && !r.wins(load, from, to, 1) {
			continue
		}
		next := r.now.replacing(i, to)
		r.elect(next, func(*store, *store) int { return 0 })
		return Relief{store: from, To: next.placement(), Reason: fmt.Sprintf("move a busy replica from %v to %v", from.ID, to.ID)}
	}
	return Relief{}
}

// shedToNewVoter replaces a follower with a store that then leads. The leader's own replica can go only to its own
// locality, so once that and the followers' stores are busy, this is the only way to the rest of theirs.
func (r *subject) shedToNewVoter() Relief {
	from := r.now.stores[0]
	if !r.c.sheds(from) || r.Reads == 0 {
		return Relief{}
	}
	for i := 1; i < r.now.voters; i++ {
		to := r.lightTaker(i, func(s *store) bool { return r.c.eases(from, s, r.load(0)) && r.fitter(s, from) <= 0 })
		if to != nil {
			next := r.now.replacing(i, to).ledBy(i)
			return Relief{store: from, To: next.placement(), Reason: fmt.Sprintf("move a busy leader from %v to %v", from.ID, to.ID)}
		}
	}
	return Relief{}
}

// weighty reports whether the load of the i-th replica is reason enough to move it, or to keep it off a store.
func (r *subject) weighty(i int) bool {
	return i == 0 && r.Reads > 0 || r.Writes >= slight*r.c.meanLoad
}

// lightTaker returns a store that suits and may have the i-th replica, or nil. It tries the least
// loaded last, since every other node would pick that too.
func (r *subject) lightTaker(i int, suits func(*store) bool) *store {
	const draws = 3
	p, pieces := r.takers(i, r.spreadGuard())
	peers := p.census(load, pieces...)
	for try := 0; peers.n > 0 && try <= draws; try++ {
		to := peers.emptiest
		if try < draws {
			to = p.nth(pieces, int(hash(r.Desc.RangeID, r.c.Pass, try)%uint64(peers.n)))
		}
		if suits(to) && r.mayReplace(r.now.stores[i], to) && !r.c.pressed(to) {
			return to
		}
	}
	return nil
}

// overloads reports whether a layout adds load to a store that would then not be calm.
func (r *subject) overloads(next layout) bool {
	if !r.c.Loaded() {
		return false
	}
	for i, s := range next.stores {
		added := r.load(i)
		if was := slices.Index(r.now.stores, s); was >= 0 {
			added -= r.load(was)
		}
		if added > 0 && r.weighty(i) && s.Load+added > calmBelow*r.c.meanLoad {
			return true
		}
	}
	return false
}
