package placement

import (
	"cmp"
	"slices"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// Spread is the plan for one scatter. It is not safe for concurrent use.
//
// Each range keeps its numbers of voters and non-voters, and obeys its goal's
// localities. Its spread falls only if that is the price of leaving a store
// that is dead, unlisted or not allowed. Within those limits the stores' shares
// of these ranges' replicas are made even, and then their shares of the leaders.
// That is a search, not a proof: where ranges of mixed sizes meet nodes with
// several stores, it can miss a better share of the leaders.
//
// A tie goes to the store with the least outside these ranges, and then to one
// that has the replica already.
type Spread struct {
	// c counts only what is outside these ranges. The rest is in store.share.
	c           *Cluster
	keepLeaders bool
	jobs        []*job // In key order.
	byID        map[rangedesc.RangeID]*job
}

// job is one range's part of a Spread.
type job struct {
	subject
	to    layout
	limit crowding // The most that evening out may leave it with.
}

// maxRounds bounds the planning time. The second round seldom finds anything.
const maxRounds = 8

// NewSpread plans a scatter of ranges, which are in key order. keepLeaders pins
// each leader and its replica.
func NewSpread(ranges []Range, stores []Store, keepLeaders bool) *Spread {
	s := &Spread{c: NewCluster(stores), keepLeaders: keepLeaders, byID: make(map[rangedesc.RangeID]*job, len(ranges))}
	ranges = slices.Clone(ranges)
	jobs := make([]job, len(ranges))
	for i := range ranges {
		j := &jobs[i]
		if j.subject = s.c.subject(&ranges[i], nil); j.now.voters > 0 && s.byID[j.Desc.RangeID] == nil {
			s.jobs, s.byID[j.Desc.RangeID] = append(s.jobs, j), j
			j.assign(j.now)
			if j.now.stores[0].ID != j.Leader {
				j.now.stores[0].Leaders++ // It has no leader, so no store reported one.
			}
		}
	}
	for _, st := range s.c.byID {
		st.Replicas, st.Leaders = max(0, st.Replicas-st.share[replicas]), max(0, st.Leaders-st.share[leaders])
	}

	// Each round plans a scatter of the last round's result, and is dropped if it
	// is no better. So a second scatter finds nothing to move.
	starts := make([]subject, len(s.jobs))
	for i, j := range s.jobs {
		starts[i] = j.subject
	}
	moved := slices.Clone(ranges)
	for range maxRounds {
		if !s.round() {
			break
		}
		for i, j := range s.jobs {
			moved[i] = *j.Range
			j.Range, j.now = &moved[i], j.to
			j.Leader = j.to.stores[0].ID
		}
	}
	for i, j := range s.jobs {
		j.subject = starts[i]
	}
	return s
}

// round plans every range afresh, and reports whether that beats where they are.
func (s *Spread) round() bool {
	before := s.score()
	var free []*job
	for _, j := range s.jobs {
		if !j.Pinned {
			free = append(free, j)
			j.assign(layout{})
		}
	}
	for _, j := range free {
		j.assign(s.deal(j))
	}
	// If the fresh deal is no better, evening out what is there may still be.
	for range 2 {
		if s.even(free); s.score().beats(before, len(s.jobs)) {
			return true
		}
		for _, j := range free {
			j.assign(j.now)
		}
	}
	return false
}

// assign makes l the plan for j, and keeps the stores' shares in step.
func (j *job) assign(l layout) {
	count := func(l layout, n int) {
		for i, s := range l.stores {
			if s.share[replicas] += n; i == 0 {
				s.share[leaders] += n
			}
		}
	}
	count(j.to, -1)
	count(l, 1)
	j.to = l
}

// Plan returns where r should be, or the zero Placement if it is to be left
// alone. If r has changed since it was planned, or its plan needs a store in
// avoid, it is planned again among the others.
func (s *Spread) Plan(r Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
	now := s.c.subject(&r, avoid)
	if now.now.voters == 0 {
		return rangedesc.Placement{}, errs.Errorf("%w: %v has no voter", rangedesc.ErrInvalidChange, r.Desc)
	}
	j := s.byID[r.Desc.RangeID]
	if j == nil {
		j = &job{}
		s.byID[r.Desc.RangeID] = j
	}
	if r.Pinned {
		j.subject = now
		j.assign(now.now)
		return rangedesc.Placement{}, nil
	}
	if !s.holds(j, &now) {
		j.subject = now
		j.assign(layout{})
		j.assign(s.deal(j))
	}
	if j.to.sameStores(now.now) && j.to.stores[0].ID == r.Leader && !r.Desc.Changing() {
		return rangedesc.Placement{}, nil
	}
	return j.to.placement(), nil
}

// holds reports whether the plan for j still suits the range, which is now r.
func (s *Spread) holds(j *job, r *subject) bool {
	if !r.now.sameStores(j.now) && !r.now.sameStores(j.to) || j.Pinned || !slices.Equal(j.Broken, r.Broken) {
		return false
	}
	leader := j.to.stores[0]
	return !r.shuns(leader) && (!s.keepsLeader(r) || leader.ID == r.Leader) &&
		!slices.ContainsFunc(j.to.stores, func(s *store) bool { return r.shuns(s) && !r.now.has(s) })
}

func (s *Spread) keepsLeader(r *subject) bool { return s.keepLeaders && r.now.stores[0].ID == r.Leader }

// deal places one range on the stores that have had the least so far. In key
// order that goes round the stores, which keeps neighbours apart.
func (s *Spread) deal(j *job) layout {
	start := s.c.crowding(j.now)
	l := s.draw(j, false)
	if s.c.crowding(l).compare(start) > 0 {
		l = s.draw(j, true)
	}
	mustMove := func(st *store) bool { return st.pos < 0 || j.standing(st) == lost || !j.Goal.allows(st) }
	if s.c.crowding(l).compare(start) > 0 && !slices.ContainsFunc(j.now.stores, mustMove) {
		l = j.now.clone()
	}
	if !s.keepsLeader(&j.subject) {
		j.elect(l, func(a, b *store) int { return cmp.Or(lighter(a, b, leaders), j.tenure(a)-j.tenure(b)) })
	}
	return l
}

// draw chooses the stores for deal, starting with one that is due a leader. With
// linger, a replica stays on a silent or draining store if that widens the spread.
func (s *Spread) draw(j *job, linger bool) layout {
	l := layout{stores: make([]*store, 0, len(j.now.stores))}
	byReplicas := func(a, b *store) int {
		if linger && j.sound(a) != j.sound(b) {
			return trueLast(j.sound(b), j.sound(a))
		}
		if c := lighter(a, b, replicas); c != 0 {
			return c
		}
		// Stores that lead little are saved for the ranges that they can lead.
		return cmp.Or(trueLast(!j.now.has(a), !j.now.has(b)), lighter(b, a, leaders), j.tenure(a)-j.tenure(b), a.pos-b.pos)
	}
	if s.keepsLeader(&j.subject) {
		l.seat(j.now.stores[0], true)
	}
	for rank := 0; rank <= len(j.Goal.Prefer) && l.voters == 0; rank++ {
		within := j.Goal.preferred(rank)
		first := j.choose(l, vacancy{
			voter: true, pool: s.c.pool(&j.Goal, within),
			held: func(st *store) bool { return j.sound(st) && st.in(within) },
			order: func(a, b *store) int {
				return cmp.Or(trueLast(j.shuns(a), j.shuns(b)), a.share[leaders]-b.share[leaders],
					lighter(a, b, replicas), lighter(a, b, leaders), j.tenure(a)-j.tenure(b), a.pos-b.pos)
			},
		})
		// A preference is no reason to go back to a store that failed.
		if first != nil && (!j.shuns(first) || rank == len(j.Goal.Prefer)) {
			l.seat(first, true)
		}
	}
	for _, voter := range [...]bool{true, false} {
		j.fill(&l, j.now.count(voter), vacancy{voter: voter, pool: s.c.pool(&j.Goal, ""), order: byReplicas, held: func(st *store) bool {
			is := j.standing(st)
			return is == sound || linger && (is == draining || is == silent) && j.Goal.allows(st) && j.now.votes(st) == voter
		}})
		j.makeDo(&l, j.now.count(voter), voter, byReplicas)
	}
	return l
}

// lighter orders stores by their share of a kind, and then by what else they have of it.
func lighter(a, b *store, k kind) int {
	if a.share[k] != b.share[k] {
		return a.share[k] - b.share[k]
	}
	return cmp.Compare(a.count(k), b.count(k))
}

// score measures a plan. Lower is better in every field.
type score struct {
	unfit    int // Replicas and leaders on stores that they should leave.
	rank     int // Leader preferences that are missed.
	uneven   [2]int
	crowding [2 * maxDepth]int64 // By tier, for the voters and then for all.
	outside  [2]int
	repeats  int // Stores and leaders that a range has in common with the one before.
}

func (s *Spread) score() (sum score) {
	sum.uneven = s.uneven()
	for _, st := range s.c.byID {
		for k, n := range st.share {
			sum.outside[k] += n * st.count(kind(k))
		}
	}
	var last layout
	for _, j := range s.jobs {
		leader := j.to.stores[0]
		sum.unfit += int(j.standing(leader))
		sum.rank += j.Goal.rank(leader)
		if last.voters > 0 && last.stores[0] == leader {
			sum.repeats++
		}
		for _, st := range j.to.stores {
			sum.unfit += int(j.standing(st))
			if last.has(st) {
				sum.repeats++
			}
		}
		c := s.c.crowding(j.to)
		for d := range s.c.depth {
			shift := tierBits * (s.c.depth - 1 - d)
			sum.crowding[d] += c.voters >> shift & (1<<tierBits - 1)
			sum.crowding[maxDepth+d] += c.all >> shift & (1<<tierBits - 1)
		}
		last = j.to
	}
	return sum
}

// beats reports whether a plan for n ranges is worth the moves from b. A few
// fewer repeats are not.
func (a score) beats(b score, n int) bool {
	return cmp.Or(a.unfit-b.unfit, a.rank-b.rank, slices.Compare(a.uneven[:], b.uneven[:]),
		slices.Compare(a.crowding[:], b.crowding[:]), slices.Compare(a.outside[:], b.outside[:]),
		a.repeats+n/8-b.repeats) < 0
}
