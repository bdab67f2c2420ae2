package placement

import (
	"cmp"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

// layout is a placement in terms of a Cluster's stores: the leader, the other
// voters, and then the non-voters.
type layout struct {
	stores []*store
	voters int
}

func (l layout) clone() layout { return layout{slices.Clone(l.stores), l.voters} }

func (l layout) has(s *store) bool { return slices.Contains(l.stores, s) }

func (l layout) votes(s *store) bool { return slices.Contains(l.stores[:l.voters], s) }

// sameStores reports whether l and o differ at most in who leads.
func (l layout) sameStores(o layout) bool {
	return l.voters == o.voters && len(l.stores) == len(o.stores) &&
		!slices.ContainsFunc(l.stores, func(s *store) bool { return !o.has(s) || l.votes(s) != o.votes(s) })
}

// onNode reports whether l has a replica on the node of s, other than that on except.
func (l layout) onNode(s, except *store) bool {
	return slices.ContainsFunc(l.stores, func(o *store) bool { return o != except && o.Node == s.Node })
}

func (l *layout) seat(s *store, voter bool) {
	if !voter {
		l.stores = append(l.stores, s)
		return
	}
	l.stores = slices.Insert(l.stores, l.voters, s)
	l.voters++
}

// lead makes the i-th store the leader, which takes its place.
func (l layout) lead(i int) { l.stores[0], l.stores[i] = l.stores[i], l.stores[0] }

// ledBy returns a copy in which the i-th store leads.
func (l layout) ledBy(i int) layout {
	l = l.clone()
	l.lead(i)
	return l
}

// replacing returns a copy in which s has the place of the i-th store.
func (l layout) replacing(i int, s *store) layout {
	l = l.clone()
	l.stores[i] = s
	return l
}

func (l layout) placement() rangedesc.Placement {
	var p rangedesc.Placement
	for i, s := range l.stores {
		if i < l.voters {
			p.Voters = append(p.Voters, s.ID)
		} else {
			p.NonVoters = append(p.NonVoters, s.ID)
		}
	}
	return p
}

// crowding is the opposite of spread. It counts the pairs of replicas that share
// each tier, a wider tier outweighing all narrower ones, and the voters
// outweighing the whole, since a quorum is made of them.
//
// Each part is convex over nested sets of stores. So adding the least crowded
// store again and again gives the best spread, however ties are broken.
type crowding struct{ voters, all int64 }

// tierBits holds the number of pairs among rangedesc.MaxReplicas replicas.
const tierBits = 12

func (a crowding) compare(b crowding) int {
	return cmp.Or(cmp.Compare(a.voters, b.voters), cmp.Compare(a.all, b.all))
}

// nearness is what s adds to the crowding of others.
func (c *Cluster) nearness(s *store, others []*store) (sum int64) {
	for _, o := range others {
		for d := 0; d < c.depth && s.pos >= 0 && s.peers[d] == o.peers[d]; d++ {
			sum += 1 << (tierBits * (c.depth - 1 - d))
		}
	}
	return sum
}

func (c *Cluster) crowding(l layout) (sum crowding) {
	for i, s := range l.stores {
		if sum.all += c.nearness(s, l.stores[:i]); i < l.voters {
			sum.voters = sum.all
		}
	}
	return sum
}

// standing is how fit a store is to hold a replica of some range, best first.
type standing int

const (
	sound    standing = iota
	draining          // Live, but being emptied.
	barred            // Live, but not in a required locality.
	silent            // In a short outage.
	lost              // Dead, or not worth waiting for as it is draining, or the replica is broken.
)

func (s standing) live() bool { return s < silent }

// subject is a range in terms of a Cluster's stores.
type subject struct {
	*Range
	c     *Cluster
	now   layout
	avoid []rangedesc.StoreID
}

func (c *Cluster) subject(r *Range, avoid []rangedesc.StoreID) subject {
	now := layout{stores: make([]*store, 0, len(r.Desc.Replicas))}
	for _, replica := range r.Desc.Replicas {
		if t := replica.Type.Settled(); t == rangedesc.Voter || t == rangedesc.NonVoter {
			now.seat(c.storeOf(replica), t == rangedesc.Voter)
			if t == rangedesc.Voter && replica.StoreID == r.Leader {
				now.lead(now.voters - 1)
			}
		}
	}
	return subject{r, c, now, avoid}
}

func (r *subject) standing(s *store) standing {
	switch {
	case s.Dead || s.Draining && !s.Live || slices.Contains(r.Broken, s.ID):
		return lost
	case !s.Live:
		return silent
	case !r.Goal.allows(s):
		return barred
	case s.Draining:
		return draining
	default:
		return sound
	}
}

func (r *subject) sound(s *store) bool { return r.standing(s) == sound }

// takes reports whether s may keep or be given a replica.
func (r *subject) takes(s *store) bool { return r.sound(s) && (!s.Full || r.now.has(s)) }

// shuns reports whether s failed an earlier attempt. The leader is beyond that.
func (r *subject) shuns(s *store) bool { return s.ID != r.Leader && slices.Contains(r.avoid, s.ID) }

// tenure is lower for a store that has to change less to lead or to vote.
func (r *subject) tenure(s *store) int {
	switch i := slices.Index(r.now.stores, s); {
	case i < 0:
		return 3
	case i >= r.now.voters:
		return 2
	case s.ID != r.Leader:
		return 1
	default:
		return 0
	}
}

// fitter orders stores by their fitness to lead, counts aside.
func (r *subject) fitter(a, b *store) int {
	return cmp.Or(cmp.Compare(r.standing(a), r.standing(b)), trueLast(r.shuns(a), r.shuns(b)),
		cmp.Compare(r.Goal.rank(a), r.Goal.rank(b)))
}

// elect puts the fittest voter of l first. tie decides among equals.
func (r *subject) elect(l layout, tie order) {
	for i := 1; i < l.voters; i++ {
		if a, b := l.stores[i], l.stores[0]; cmp.Or(r.fitter(a, b), tie(a, b)) < 0 {
			l.lead(i)
		}
	}
}

// order is negative if a is the better store.
type order func(a, b *store) int

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}
