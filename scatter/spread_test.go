package scatter_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// piledUp returns n ranges on s1 and s2, of sizes 1 to n, and a store for each locality.
func piledUp(n int, localities ...string) (ranges []scatter.Range, stores []scatter.Store) {
	for i, locality := range localities {
		stores = append(stores, scatter.Store{ID: rangedesc.StoreID(i + 1), Node: rangedesc.NodeID(i + 1), Locality: locality, Live: true})
	}
	for i := range n {
		ranges = append(ranges, scatter.Range{Leader: 1, Bytes: int64(i + 1), Desc: rangedesc.Descriptor{
			RangeID: rangedesc.RangeID(i + 1), NextReplicaID: 3,
			Replicas: []rangedesc.Replica{{NodeID: 1, StoreID: 1, ReplicaID: 1}, {NodeID: 2, StoreID: 2, ReplicaID: 2}},
		}})
	}
	return ranges, stores
}

func TestSpreadShares(t *testing.T) {
	type counts = map[rangedesc.StoreID]int
	for name, c := range map[string]struct {
		localities        []string
		down              rangedesc.StoreID
		options           scatter.Options
		replicas, leaders counts
	}{
		"even":         {replicas: counts{1: 6, 2: 6, 3: 6, 4: 6}, leaders: counts{1: 3, 2: 3, 3: 3, 4: 3}},
		"a store down": {down: 2, replicas: counts{1: 8, 3: 8, 4: 8}, leaders: counts{1: 4, 3: 4, 4: 4}},
		"kept leaders": {options: scatter.Options{KeepLeaders: true}, replicas: counts{1: 12, 2: 4, 3: 4, 4: 4}, leaders: counts{1: 12}},
		"large ranges": {options: scatter.Options{MaxBytes: 6}, replicas: counts{1: 6, 2: 6, 3: 6, 4: 6}, leaders: counts{1: 6, 3: 3, 4: 3}},
		"zones as typed": {
			localities: []string{"zone=a", "zone=b", "Zone=B", " zone = b "},
			replicas:   counts{1: 12, 2: 4, 3: 4, 4: 4}, leaders: counts{1: 3, 2: 3, 3: 3, 4: 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			ranges, stores := piledUp(12, slices.Concat(c.localities, make([]string, 4))[:4]...)
			if c.down != 0 {
				stores[c.down-1].Live = false
			}
			plan, replicas, leaders := scatter.Spread(ranges, stores, c.options), counts{}, counts{}
			for _, r := range ranges {
				to, err := plan(r, nil)
				if err != nil {
					t.Fatal(err)
				}
				if len(to.Voters) == 0 {
					to = r.Desc.Placement(r.Leader)
				}
				leaders[to.Voters[0]]++
				for _, s := range to.Voters {
					replicas[s]++
				}
			}
			if !maps.Equal(replicas, c.replicas) || !maps.Equal(leaders, c.leaders) {
				t.Errorf("got replicas %v and leaders %v, want %v and %v", replicas, leaders, c.replicas, c.leaders)
			}
		})
	}
}

func TestSpreadRefusesAMalformedLocality(t *testing.T) {
	ranges, stores := piledUp(1, "zone=a", "europe")
	_, err := scatter.Spread(ranges, stores, scatter.Options{})(ranges[0], nil)
	if !errors.Is(err, rangedesc.ErrInvalidChange) || !strings.Contains(err.Error(), `s2: locality "europe"`) {
		t.Errorf("got %v", err)
	}
}
