package cluster

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// reportOf is what a live node says of itself. Its one store has its number.
func reportOf(node rangedesc.NodeID) wire.NodeInfo {
	return wire.NodeInfo{Node: node, Incarnation: 1, Live: true, Stores: []wire.StoreInfo{{Store: rangedesc.StoreID(node)}}}
}

func threeLiveNodes() *Directory {
	d := NewDirectory(wire.Hello{From: 1})
	d.Learn(wire.Directory{Record: wire.Record{Version: 1, Stores: []wire.Member{{Node: 1, Store: 1}, {Node: 2, Store: 2}, {Node: 3, Store: 3}}}})
	for node := range rangedesc.NodeID(3) {
		d.Report(reportOf(node + 1))
	}
	return d
}

func TestProbationDoublesWithEachReturnUntilItIsForgiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, info := threeLiveNodes(), reportOf(2)
		want := func(length time.Duration) {
			t.Helper()
			began := time.Now()
			for slices.Contains(d.Shaky(), 2) {
				time.Sleep(firstProbation)
			}
			if got := time.Since(began); got != length {
				t.Errorf("it was shaky for %v, want %v", got, length)
			}
		}
		want(0)
		for _, seconds := range []time.Duration{10, 20, 40, 80, 160, 320, 600, 600} {
			info.Live = false
			d.Report(info)
			info.Live = true
			d.Report(info)
			want(seconds * time.Second)
		}
		time.Sleep(forgiveAfter)
		info.Incarnation++ // A restart counts, even if nobody saw it down.
		d.Report(info)
		want(firstProbation)
	})
}

func TestBothEndsOfABrokenLinkAreShaky(t *testing.T) {
	d, second, third := threeLiveNodes(), reportOf(2), reportOf(3)
	second.Misses = []rangedesc.NodeID{3}
	d.Report(second)
	if got := d.Shaky(); !slices.Equal(got, []rangedesc.StoreID{2, 3}) {
		t.Errorf("%v are shaky", got)
	}
	third.Live = false
	d.Report(third)
	if got := d.Shaky(); len(got) > 0 {
		t.Errorf("%v are shaky, though the node that is missed is down", got)
	}
}
