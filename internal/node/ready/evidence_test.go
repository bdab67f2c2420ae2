package ready

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// The cases that a cluster shows only by chance. n1 judges r1, which is on s1, s2 and s3 of five stores.
func TestFaults(t *testing.T) {
	desc := rangedesc.Descriptor{RangeID: 1, Generation: 1}
	for i := range 3 {
		desc.Replicas = append(desc.Replicas, rangedesc.Replica{NodeID: rangedesc.NodeID(i + 1), StoreID: rangedesc.StoreID(i + 1), ReplicaID: rangedesc.ReplicaID(i + 1), Type: rangedesc.Voter})
	}
	follower := ownReplica{desc: desc, term: 2, led: true}
	leader := func(store rangedesc.StoreID, term uint64, ailments ...wire.Ailment) *wire.Report {
		return &wire.Report{Desc: desc, Store: store, Leader: store, Term: term, Ailments: ailments}
	}
	unheard := wire.Ailment{Store: 1, Health: replica.Unfit, Why: "does not answer its leader"}
	lose := func(e *evidence, stores ...int) {
		for _, s := range stores {
			e.stores[s-1].Live, e.stores[s-1].Host.Live = false, false
		}
	}
	for name, c := range map[string]struct {
		given func(*evidence)
		want  string // Empty if the node is ready.
	}{
		"a deposed leader": {given: func(e *evidence) {
			e.wasReady = true
			e.addReport(leader(2, 1, unheard))
		}},
		"two leaders": {want: "does not answer its leader", given: func(e *evidence) {
			e.addReport(leader(2, 3, unheard))
			e.addReport(leader(3, 2))
		}},
		"a leader that is reached only through a relay": {want: "does not answer its leader", given: func(e *evidence) {
			lose(e, 2, 3)
			e.addReport(leader(2, 2, unheard))
		}},
		"a leader of protocol 1": {want: "needs a snapshot", given: func(e *evidence) {
			old := leader(2, 2)
			old.Snapshots = []wire.Transfer{{To: 1}}
			e.addReport(old)
		}},
		"a leader that has not noticed the restart": {want: "has yet to hear from a leader", given: func(e *evidence) {
			e.addOwn(1, ownReplica{desc: desc, term: 2})
			e.addReport(leader(2, 2))
		}},
		"a leader that has removed the replica": {given: func(e *evidence) {
			report := leader(2, 2, unheard)
			report.Desc.Generation, report.Desc.Replicas = 2, desc.Replicas[1:]
			e.addReport(report)
		}},
		"a live peer that does not answer": {want: "n4 does not answer", given: func(e *evidence) {
			e.addReport(leader(2, 2))
			e.silent = []rangedesc.NodeID{4}
		}},
		"a dead peer": {given: func(e *evidence) {
			lose(e, 4)
			e.addReport(leader(2, 2))
			e.silent = []rangedesc.NodeID{4}
		}},
		"a minority that has a quorum": {given: func(e *evidence) {
			lose(e, 3, 4, 5)
			e.addReport(leader(2, 2))
		}},
		"a minority that has none": {want: "is cut off", given: func(e *evidence) { lose(e, 2, 3, 4) }},
		"a majority, but for stores that have left": {given: func(e *evidence) {
			lose(e, 2, 3, 4)
			e.stores[2].Barred, e.stores[3].Draining = true, true
		}},
	} {
		e := evidence{self: 1, ranges: map[rangedesc.RangeID]*rangeEvidence{}}
		for i := range 5 {
			member := wire.Member{Store: rangedesc.StoreID(i + 1), Node: rangedesc.NodeID(i + 1)}
			e.stores = append(e.stores, cluster.Store{Member: member, Live: true, Host: wire.NodeInfo{Live: true}})
		}
		e.addOwn(1, follower)
		c.given(&e)
		err := e.faults().err()
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestEachRangeNeedClearOnlyOnce(t *testing.T) {
	now := func() faults { return faults{{id: 1}, {id: 2}, {id: 3, firm: true}} }
	if got := now().remaining(faults{{id: 2}}); len(got) != 2 || got[0].id != 2 || got[1].id != 3 {
		t.Errorf("got %v, want r2 and r3", got)
	}
	if got := now().remaining(faults{{why: "a peer was silent"}}); len(got) != 3 {
		t.Errorf("after a silent peer, got %v, want all", got)
	}
}
