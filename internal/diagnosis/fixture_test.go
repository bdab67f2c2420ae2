package diagnosis

import (
	"strings"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

type notes = map[rangedesc.StoreID]string

// statusOf has five live stores, each on its own node. Its ranges are on the first
// three, and are cut at the given keys.
func statusOf(cuts ...string) rangekit.Status {
	var status rangekit.Status
	for id := range rangedesc.StoreID(5) {
		status.Stores = append(status.Stores, rangekit.StoreInfo{ID: id + 1, Node: rangedesc.NodeID(id + 1), Live: true})
	}
	bounds := append(append([]string{""}, cuts...), "")
	for i := range len(cuts) + 1 {
		status.Ranges = append(status.Ranges, rangekit.RangeStatus{Leader: 1, Desc: rangedesc.Descriptor{
			RangeID: rangedesc.RangeID(i + 1), Span: span(bounds[i], bounds[i+1]),
			Replicas: []rangedesc.Replica{{StoreID: 3}, {StoreID: 1}, {StoreID: 2}},
		}})
	}
	return status
}

func span(start, end string) rangedesc.Span {
	return rangedesc.Span{Start: []byte(start), End: []byte(end)}
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}
