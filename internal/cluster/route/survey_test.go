package route

import (
	"testing"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

func TestSurveyBelievesALeaderWhileAQuorumIsInItsTerm(t *testing.T) {
	desc := rangedesc.Descriptor{RangeID: 1, NextReplicaID: 4}
	for id := range int32(3) {
		desc.Replicas = append(desc.Replicas, rangedesc.Replica{
			NodeID: rangedesc.NodeID(id + 1), StoreID: rangedesc.StoreID(id + 1), ReplicaID: rangedesc.ReplicaID(id + 1), Type: rangedesc.Voter,
		})
	}
	says := func(store rangedesc.StoreID, term uint64, leader rangedesc.StoreID) wire.Report {
		return wire.Report{Desc: desc, Store: store, Term: term, Leader: leader}
	}
	for name, c := range map[string]struct {
		reports []wire.Report
		want    rangedesc.StoreID
	}{
		"one has stood in vain":       {[]wire.Report{says(1, 5, 1), says(2, 5, 1), says(3, 6, 0)}, 1},
		"two have moved on":           {[]wire.Report{says(1, 5, 1), says(2, 6, 0), says(3, 6, 0)}, 0},
		"one has, and one is silent":  {[]wire.Report{says(1, 5, 1), says(3, 6, 0)}, 0},
		"another has just won":        {[]wire.Report{says(3, 6, 3), says(1, 5, 1), says(2, 5, 1)}, 3},
		"the leader has since let go": {[]wire.Report{says(1, 5, 1), says(2, 5, 1), says(3, 5, 1), says(1, 6, 0)}, 0},
	} {
		s := summarise(c.reports, rangedesc.Span{}, func(rangedesc.Replica) bool { return true })
		if got := s.Ranges[0].Leader; got != c.want {
			t.Errorf("when %s, the leader is %v, want %v", name, got, c.want)
		}
	}
}
