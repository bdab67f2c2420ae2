package placement

import (
	"cmp"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

// Evict returns the change that takes r off the stores that are draining. Unlike
// Repair it keeps r's counts, its other replicas and, if it can, its leader. The
// goal only says where a new replica may go, and who succeeds the leader.
func (c *Cluster) Evict(r Range, avoid []rangedesc.StoreID) Verdict {
	s := c.subject(&r, avoid)
	leaving := func(st *store) bool { return st.Draining }
	if !slices.ContainsFunc(s.now.stores, leaving) {
		return Verdict{}
	} else if !s.hasQuorum() {
		return Verdict{Unmet: noQuorum}
	}
	to, pool := layout{}, c.pool(&r.Goal, "")
	for _, st := range s.now.stores {
		if !leaving(st) {
			to.seat(st, s.now.votes(st))
		}
	}
	for _, voter := range [...]bool{true, false} {
		s.fill(&to, s.now.count(voter), vacancy{voter: voter, held: func(*store) bool { return false }, pool: pool, order: s.byLoad(pool)})
		s.fill(&to, s.now.count(voter), vacancy{voter: voter, order: s.byLoad(pool), held: func(st *store) bool { return s.now.votes(st) == voter }})
	}
	if leader := s.now.stores[0]; leader.ID != r.Leader || leaving(leader) {
		s.elect(to, s.successor)
	}
	var kept, gone []string
	for _, st := range s.now.stores {
		if leaving(st) && to.has(st) {
			kept = append(kept, "keeps draining "+st.ID.String())
		} else if !to.has(st) {
			gone = append(gone, "replace draining "+st.ID.String())
		}
	}
	var v Verdict
	if s.differs(to) {
		v.To, v.Reason = to.placement(), cmp.Or(list(gone), "move the leader off draining "+r.Leader.String())
	}
	if len(kept) > 0 {
		v.Unmet = list(kept) + ": " + s.noRoom()
	}
	return v
}
