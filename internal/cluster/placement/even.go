package placement

import (
	"cmp"
	"slices"
)

// even improves on the deal, which cannot see the constraints of later ranges.
// It takes the cheapest liberties first: moving followers, then leaders'
// replicas, then giving back spread that the deal had added.
func (s *Spread) even(jobs []*job) {
	// Moves are taken in this order, so they fall all over the span.
	jobs = slices.Clone(jobs)
	slices.SortFunc(jobs, func(a, b *job) int { return cmp.Compare(hash(a.Desc.RangeID, 0), hash(b.Desc.RangeID, 0)) })
	slack := false
	for _, j := range jobs {
		j.limit = s.c.crowding(j.to)
	}
	s.level(jobs, replicas, s.moveFollower)
	s.level(jobs, replicas, s.moveReplica)
	for _, j := range jobs {
		if start := s.c.crowding(j.now); start.compare(j.limit) > 0 {
			j.limit, slack = start, true
		}
	}
	if slack {
		s.level(jobs, replicas, s.moveFollower)
		s.level(jobs, replicas, s.moveReplica)
	}
	s.level(jobs, leaders, s.moveLeader)
	// An exchange, or a leader's trade with a non-voter, can make room for more moves.
	trades := slices.ContainsFunc(jobs, func(j *job) bool { return j.to.count(false) > 0 })
	routes := []func(from, to *store) bool{ // The likeliest to find room first.
		func(from, to *store) bool { return to.share[replicas] < from.share[replicas] },
		func(from, to *store) bool { return to.Node == from.Node },
		func(_, _ *store) bool { return true },
	}
	for range maxRounds {
		exchanged := slices.ContainsFunc(routes, func(route func(from, to *store) bool) bool { return s.exchange(jobs, route) })
		moved := (exchanged || trades) && s.level(jobs, replicas, s.moveReplica)
		if !exchanged && !moved {
			break
		}
		s.level(jobs, leaders, s.moveLeader)
	}
}

// exchange helps where leaders are stuck with their replicas, as those of ranges
// with one voter are. It moves both along a route, and has followers make room.
// If that leaves the replicas less even, it puts everything back and returns false.
func (s *Spread) exchange(jobs []*job, route func(from, to *store) bool) bool {
	before, plans := s.uneven(), make([]layout, len(jobs))
	for i, j := range jobs {
		plans[i] = j.to
	}
	carry := func(j *job, l layout, from, to *store) bool {
		if l.has(to) {
			return s.moveLeader(j, l, from, to)
		}
		return l.stores[0] == from && route(from, to) && s.moveReplica(j, l, from, to) && l.stores[0] == to
	}
	if !s.level(jobs, leaders, carry) {
		return false
	}
	s.level(jobs, replicas, s.moveFollower)
	if after := s.uneven(); slices.Compare(after[:], before[:]) < 0 {
		return true
	}
	for i, j := range jobs {
		j.assign(plans[i])
	}
	return false
}

// uneven is the sum of the squares of the stores' shares, by kind.
func (s *Spread) uneven() (sum [2]int) {
	for _, st := range s.c.byID {
		for k, n := range st.share {
			sum[k] += n * n
		}
	}
	return sum
}

// A move edits l, a copy of j's plan, to pass one replica or the leadership from
// one store to another. It reports whether that is allowed, the spread aside.
type move func(j *job, l layout, from, to *store) bool

func (s *Spread) moveFollower(j *job, l layout, from, to *store) bool {
	return l.stores[0] != from && s.moveReplica(j, l, from, to)
}

func (s *Spread) moveReplica(j *job, l layout, from, to *store) bool {
	i := slices.Index(l.stores, from)
	if i < 0 || l.onNode(to, from) || !j.takes(to) || i == 0 && s.keepsLeader(&j.subject) {
		return false
	}
	leader := l.stores[0]
	l.stores[i] = to
	if s.keepsLeader(&j.subject) || len(j.Goal.Prefer) == 0 && j.sound(leader) {
		return true
	}
	j.elect(l, func(_, _ *store) int { return 0 })
	return j.fitter(l.stores[0], leader) <= 0
}

// moveLeader may trade roles with a non-voter, which changes no replica count.
func (s *Spread) moveLeader(j *job, l layout, from, to *store) bool {
	i := slices.Index(l.stores, to)
	if i < 0 || l.stores[0] != from || s.keepsLeader(&j.subject) || !j.sound(to) || j.fitter(to, from) > 0 {
		return false
	}
	l.lead(i)
	return true
}

// leveller evens out one kind by augmenting paths: chains of moves, each of some
// range, that take one from a heavy store and give one to a light store.
type leveller struct {
	c    *Cluster
	kind kind
	move move
	// offers has, for each store, the ranges that it may be able to pass on. A
	// range is listed again whenever it changes.
	offers [][]*job
	// tried[a][b] is how many of a's offers are of no use to b. It only grows,
	// which keeps the work linear in the number of ranges.
	tried   [][]int32
	scratch []*store
}

// level evens out a kind as far as m allows, and reports whether it moved anything.
func (s *Spread) level(jobs []*job, k kind, m move) (moved bool) {
	stores := slices.Clone(s.c.stores)
	v := leveller{c: s.c, kind: k, move: m}
	for len(stores) > 1 {
		slices.SortFunc(stores, func(a, b *store) int {
			return cmp.Or(lighter(a, b, k), a.share[replicas]-b.share[replicas], a.pos-b.pos)
		})
		heaviest := stores[len(stores)-1]
		if !slices.ContainsFunc(stores, func(to *store) bool { return to.Live && !to.Draining && v.gains(heaviest, to) }) {
			break
		}
		if v.offers == nil {
			v.offers, v.tried = make([][]*job, len(s.c.stores)), make([][]int32, len(s.c.stores))
			for _, j := range jobs {
				v.offer(j)
			}
		}
		path, via := v.search(heaviest, stores)
		if path != nil {
			moved = v.push(path) || moved
			continue
		}
		// Nothing leads out of the stores that were reached, and they are even.
		stores = slices.DeleteFunc(stores, func(s *store) bool { return via[s.pos] != nil })
	}
	return moved
}

// gains reports whether passing one from a store to another makes things more even.
func (v *leveller) gains(from, to *store) bool {
	return cmp.Or(from.share[v.kind]-1-to.share[v.kind], from.count(v.kind)-to.count(v.kind)) > 0
}

func (v *leveller) offer(j *job) {
	for i, s := range j.to.stores {
		if s.pos >= 0 && (i == 0 || v.kind == replicas) {
			v.offers[s.pos] = append(v.offers[s.pos], j)
		}
	}
}

// next returns a range that can move between two stores, or nil, and the
// layout that would result, which is valid until the next call.
func (v *leveller) next(from, to *store) (*job, layout) {
	if v.tried[from.pos] == nil {
		v.tried[from.pos] = make([]int32, len(v.c.stores))
	}
	offers := v.offers[from.pos]
	for tried := &v.tried[from.pos][to.pos]; int(*tried) < len(offers); *tried++ {
		j := offers[*tried]
		v.scratch = append(v.scratch[:0], j.to.stores...)
		if l := (layout{v.scratch, j.to.voters}); v.move(j, l, from, to) && v.c.crowding(l).compare(j.limit) <= 0 {
			return j, l
		}
	}
	return nil, layout{}
}

// search returns a shortest path that gains, from its end back to source, or
// nil. via has the store from which each store was reached.
func (v *leveller) search(source *store, lightestFirst []*store) (path, via []*store) {
	via = make([]*store, len(v.c.stores))
	via[source.pos] = source
	for queue := []*store{source}; len(queue) > 0; queue = queue[1:] {
		for _, to := range lightestFirst {
			if via[to.pos] != nil {
				continue
			}
			if j, _ := v.next(queue[0], to); j == nil {
				continue
			}
			via[to.pos], queue = queue[0], append(queue, to)
			if v.gains(source, to) {
				for ; to != source; to = via[to.pos] {
					path = append(path, to)
				}
				return append(path, source), via
			}
		}
	}
	return nil, via
}

// push makes all the moves of a path, or none. Two steps may have counted on
// one range that cannot make both. The second has then used up its offers, so
// the next search goes another way.
func (v *leveller) push(path []*store) bool {
	var moved []*job
	var before []layout
	for i, to := range path[:len(path)-1] {
		j, l := v.next(path[i+1], to)
		if j == nil {
			for i, j := range slices.Backward(moved) {
				j.assign(before[i])
			}
			return false
		}
		moved, before = append(moved, j), append(before, j.to)
		j.assign(l.clone())
	}
	for _, j := range moved {
		v.offer(j)
	}
	return true
}
