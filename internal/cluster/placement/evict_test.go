package placement

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rangekit/rangekit/rangedesc"
)

func TestEvictMovesOnlyWhatIsDraining(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, everything)
		draining := func(id rangedesc.StoreID) bool { return w.store(id).Draining }
		for i, r := range w.ranges {
			from, v := r.at(), NewCluster(w.stores).Evict(r, nil)
			to := from
			if len(v.To.Voters) > 0 {
				to = v.To
				w.checkMove(r, to)
				w.put(&w.ranges[i], to)
			}
			dropped := slices.ContainsFunc(members(from), func(id rangedesc.StoreID) bool { return !draining(id) && !slices.Contains(members(to), id) })
			next := NewCluster(w.stores).Evict(w.ranges[i], nil)
			if dropped || len(to.Voters) != len(from.Voters) || len(to.NonVoters) != len(from.NonVoters) ||
				!draining(r.Leader) && to.Voters[0] != from.Voters[0] || slices.ContainsFunc(members(to), draining) != (v.Unmet != "") || len(next.To.Voters) > 0 {
				t.Fatalf("%v at %v: %+v and then %+v\n%v", r.Desc.RangeID, from, v, next, w)
			}
		}
	})
}
