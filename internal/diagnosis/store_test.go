package diagnosis

import (
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

func TestStoreStates(t *testing.T) {
	const named, empty = 1, 4 // Three ranges name s1, and none names s4.
	for _, c := range []struct {
		info            rangekit.StoreInfo
		gap, failure    bool
		summary, advice string
	}{
		{info: rangekit.StoreInfo{ID: named, Live: true}, summary: "live"},
		{info: rangekit.StoreInfo{ID: named, Live: true, Capacity: 100, Available: 5}, summary: "live", advice: "nearly full"},
		{info: rangekit.StoreInfo{ID: named}, failure: true, summary: "down", advice: "Bring s1 back"},
		{info: rangekit.StoreInfo{ID: named, Failure: "EIO"}, failure: true, summary: "failed", advice: "Mend the failure of s1"},
		{info: rangekit.StoreInfo{ID: empty, Dead: true, Replicas: 148}, failure: true, summary: "dead", advice: "rangekit retire s4"},
		{info: rangekit.StoreInfo{ID: named, Live: true, Draining: true, DrainFrom: 10}, summary: "draining, 7 of 10 replicas moved"},
		{info: rangekit.StoreInfo{ID: named, Live: true, Draining: true, DrainFrom: 2}, summary: "draining, 0 of 3 replicas moved"},
		{info: rangekit.StoreInfo{ID: named, Dead: true, Draining: true}, failure: true, summary: "dead, draining, 3 replicas left"},
		{info: rangekit.StoreInfo{ID: empty, Live: true, Draining: true}, summary: "drained, safe to stop", advice: "rangekit retire s4"},
		{info: rangekit.StoreInfo{ID: empty, Live: true, Draining: true, Node: 2}, summary: "drained", advice: "its node also runs s2"},
		{info: rangekit.StoreInfo{ID: empty, Dead: true, Draining: true, Replicas: 148}, summary: "drained, not running", advice: "rangekit retire s4"},
		{info: rangekit.StoreInfo{ID: empty, Draining: true}, gap: true, failure: true, summary: "down, draining, 0 replicas left"},
		{info: rangekit.StoreInfo{ID: named, Dead: true, Retired: true}, summary: "retired, still named by 3 ranges"},
	} {
		status := statusOf("b", "c")
		status.Stores[c.info.ID-1] = c.info
		if c.gap {
			status.Ranges, status.Unknown = status.Ranges[:2], []rangedesc.Span{span("c", "")}
		}
		cluster := Of(status)
		s := cluster.Store(c.info.ID)
		state, _ := cluster.Verdict()
		if s.Summary() != c.summary || s.State.Failure() != c.failure || state.Problem() != c.failure {
			t.Errorf("%+v is %q, in a cluster that is %v", c.info, s.Summary(), state)
		}
		contains(t, s.Advice(), c.advice)
	}
}
