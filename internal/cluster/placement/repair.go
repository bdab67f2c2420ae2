package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rangekit/rangekit/rangedesc"
)

// Verdict is what to do about one range.
type Verdict struct {
	To     rangedesc.Placement // Zero if there is nothing to do now.
	Reason string              // For To, such as "replace dead s3".
	// Urgency is zero unless voters are lost or missing. It is higher the fewer
	// further failures the range can survive, whether or not anything can be done.
	Urgency int
	Unmet   string // Why the goal or a drain is not met even after To, if it is not.
}

// Repair returns the one change that takes r as near to its goal as the stores
// allow. The change keeps a live quorum of the old voters and of the new.
// Replicas in a short outage stay, unless the range has too many. A goal of no
// voters means as many as r has.
func (c *Cluster) Repair(r Range, avoid []rangedesc.StoreID) Verdict {
	s := c.subject(&r, avoid)
	if r.Goal.Voters < 1 {
		r.Goal.Voters = s.now.voters
	}
	r.Goal.Voters = min(r.Goal.Voters, rangedesc.MaxReplicas)
	r.Goal.NonVoters = min(max(r.Goal.NonVoters, 0), rangedesc.MaxReplicas-r.Goal.Voters)

	v := Verdict{Urgency: s.urgency()}
	if !s.hasQuorum() {
		v.Unmet = noQuorum
		return v
	}
	to := s.now
	if !r.Pinned {
		to = s.shedBroken(s.mend())
	}
	if s.differs(to) {
		v.To, v.Reason = to.placement(), s.reason(to)
	}
	v.Unmet = s.unmet(to)
	return v
}

const noQuorum = "too few voters are live for a quorum"

func (r *subject) hasQuorum() bool {
	return r.Desc.HasQuorum(func(p rangedesc.Replica) bool { return r.standing(r.c.storeOf(p)).live() })
}

// differs reports whether it takes a change to reach a layout. A range with no
// leader is about to elect one, and nobody can hand over.
func (r *subject) differs(to layout) bool {
	return !to.sameStores(r.now) || to.stores[0] != r.now.stores[0] && r.now.stores[0].ID == r.Leader
}

// tally counts the voters, or the non-voters, that have each standing.
func (r *subject) tally(voter bool) (n [lost + 1]int) {
	for i, s := range r.now.stores {
		if i < r.now.voters == voter {
			n[r.standing(s)]++
		}
	}
	return n
}

func (r *subject) urgency() int {
	n := r.tally(true)
	if n[lost] == 0 && r.now.voters >= r.Goal.Voters {
		return 0
	}
	spare := r.now.voters - n[lost] - n[silent] - (r.now.voters/2 + 1)
	return rangedesc.MaxReplicas - spare
}

func (g *Goal) count(voter bool) int {
	if voter {
		return g.Voters
	}
	return g.NonVoters
}

// mend builds the best layout from nothing. Present stores win every tie, so it
// is the present layout unless that can be improved.
func (r *subject) mend() layout {
	l := layout{stores: make([]*store, 0, r.Goal.Voters+r.Goal.NonVoters)}
	pool := r.c.pool(&r.Goal, "")
	byLoad := r.byLoad(pool)
	for _, voter := range [...]bool{true, false} {
		n := r.tally(voter)
		surplus := r.now.count(voter) - n[lost] - r.Goal.count(voter)
		r.fill(&l, n[silent]-max(0, surplus), vacancy{voter: voter, order: byLoad, held: func(s *store) bool {
			return r.standing(s) == silent && r.now.votes(s) == voter
		}})
	}
	leader := r.nominee(l, byLoad)
	if leader != nil {
		l.seat(leader, true)
	}
	for _, voter := range [...]bool{true, false} {
		r.fill(&l, r.Goal.count(voter), vacancy{voter: voter, held: r.sound, pool: pool, order: byLoad, sticky: true})
		// An unfit replica stays rather than let the range shrink, but not to let it grow.
		keep := min(r.Goal.count(voter), r.now.count(voter))
		if !voter {
			keep = min(keep, len(r.now.stores)-l.voters)
		}
		r.makeDo(&l, keep, voter, byLoad)
	}
	r.elect(l, func(a, b *store) int { return cmp.Or(trueLast(a != leader, b != leader), r.successor(a, b)) })
	return l
}

// shedBroken returns l without the broken replicas that no other store could replace, if
// every other voter is live. Such a replica counts for nothing in a quorum, and its store
// can be given a new one only once it has gone. The store says when, by ceasing to list
// the range as broken, so one whose disk keeps failing can space the attempts out.
func (r *subject) shedBroken(l layout) layout {
	var kept layout
	for _, s := range l.stores {
		switch {
		case slices.Contains(r.Broken, s.ID) && !slices.Contains(r.Stuck, s.ID) && s.Live:
		case l.votes(s) && !r.standing(s).live():
			return l
		default:
			kept.seat(s, l.votes(s))
		}
	}
	return kept
}

// byLoad puts the range's own stores first, and then the emptiest. In a large
// cluster each range favours its own sample of the pool, or every node would send
// its repairs to the same store.
func (r *subject) byLoad(pool *pool) order {
	const sample = 48
	return func(a, b *store) int {
		if c := r.tenure(a) - r.tenure(b); c != 0 {
			return c
		}
		x, y := hash(r.Desc.RangeID, int(a.ID)), hash(r.Desc.RangeID, int(b.ID))
		outside := func(h uint64) bool { return !r.now.has(a) && h%uint64(len(pool.stores)) >= sample }
		return cmp.Or(trueLast(outside(x), outside(y)), cmp.Compare(a.level(space), b.level(space)), cmp.Compare(x, y))
	}
}

// successor orders equally fit voters: the leader, and then whoever leads least.
func (r *subject) successor(a, b *store) int {
	return cmp.Or(trueLast(a.ID != r.Leader, b.ID != r.Leader), cmp.Compare(a.Leaders, b.Leaders))
}

// nominee returns a store to vote in the best locality that can have the leader,
// or nil. l has the replicas that are in a short outage. One of those that is
// in such a locality will be back, so no replica is moved to stand in for it.
func (r *subject) nominee(l layout, o order) *store {
	awaited := false
	for rank := 0; rank <= len(r.Goal.Prefer); rank++ {
		within := r.Goal.preferred(rank)
		awaited = awaited || slices.ContainsFunc(l.stores[:l.voters], func(s *store) bool { return s.in(within) })
		var best *store
		for i, s := range r.now.stores {
			if !r.sound(s) || !s.in(within) || i >= r.now.voters && awaited {
				continue
			}
			if best == nil || cmp.Or(trueLast(r.shuns(s), r.shuns(best)), r.tenure(s)-r.tenure(best), r.successor(s, best)) < 0 {
				best = s
			}
		}
		if best == nil && !awaited && rank < len(r.Goal.Prefer) {
			best = r.choose(l, vacancy{voter: true, held: func(*store) bool { return false }, pool: r.c.pool(&r.Goal, within), order: o})
		}
		if best != nil && (r.now.has(best) || !r.shuns(best)) {
			return best
		}
	}
	return nil
}

// fault is the word for an unsound replica on s.
func (r *subject) fault(s *store) string {
	if !s.Dead && slices.Contains(r.Broken, s.ID) {
		return "broken"
	} else if !s.Dead && r.standing(s) == lost {
		return "draining"
	}
	return [...]string{draining: "draining", barred: "misplaced", silent: "silent", lost: "dead"}[r.standing(s)]
}

func (r *subject) reason(to layout) string {
	var parts []string
	gained := 0
	for _, s := range to.stores {
		if !r.now.has(s) || to.votes(s) && !r.now.votes(s) {
			gained++
		}
	}
	for _, s := range r.now.stores {
		if r.sound(s) || to.has(s) && to.votes(s) == r.now.votes(s) {
			continue
		}
		verb := "replace"
		if gained--; gained < 0 {
			verb = "remove"
		}
		parts = append(parts, fmt.Sprintf("%s %s %v", verb, r.fault(s), s.ID))
	}
	for _, voter := range [...]bool{true, false} {
		if from, to := r.now.count(voter), to.count(voter); from != to {
			parts = append(parts, fmt.Sprintf("go from %d to %s", from, roles(to, voter)))
		}
	}
	switch leader := r.now.stores[0]; {
	case len(parts) > 0:
		return list(parts)
	case r.c.crowding(to).compare(r.c.crowding(r.now)) < 0:
		return "spread over localities"
	case !r.sound(leader):
		return fmt.Sprintf("move the leader off %s %v", r.fault(leader), leader.ID)
	default:
		return "move the leader to a preferred locality"
	}
}

func roles(n int, voter bool) string {
	text := fmt.Sprintf("%d voter", n)
	if !voter {
		text = fmt.Sprintf("%d non-voter", n)
	}
	if n != 1 {
		text += "s"
	}
	return text
}

func (r *subject) unmet(to layout) string {
	var parts []string
	for _, voter := range [...]bool{true, false} {
		if has, wants := to.count(voter), r.Goal.count(voter); has != wants {
			parts = append(parts, fmt.Sprintf("has %d of %s", has, roles(wants, voter)))
		}
	}
	counts, stuck := len(parts), len(parts) > 0
	for _, s := range to.stores {
		switch is := r.standing(s); {
		case is == silent && s.pos >= 0 && !r.Goal.allows(s):
			parts = append(parts, fmt.Sprintf("waits for silent %v to answer or be declared dead", s.ID))
		case is != silent && is != sound:
			parts, stuck = append(parts, fmt.Sprintf("keeps %s %v", r.fault(s), s.ID)), true
		}
	}
	slices.Sort(parts[counts:])
	text := list(parts)
	switch {
	case !stuck:
		return text
	case r.Pinned:
		return text + ": it is pinned"
	default:
		return text + ": " + r.noRoom()
	}
}

func (r *subject) noRoom() string {
	if len(r.Goal.Require) > 0 {
		return "no other node in " + strings.Join(r.Goal.Require, " or ") + " has a live store that takes replicas"
	}
	return "no other node has a live store that takes replicas"
}

func list(parts []string) string { return strings.Join(parts, ", ") }
