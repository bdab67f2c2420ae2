package rangetest_test

import (
	"crypto/rand"
	"sync"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/scatter"
)

func (p *placed) fillWithNoise(key []byte, bytes int) {
	value := make([]byte, bytes)
	_, _ = rand.Read(value) // It never fails.
	p.must(kv.New(p.Client()).Put(p.t.Context(), key, value))
}

func TestReplacementInARegionSendsNoDataBetweenRegions(t *testing.T) {
	o := rangetest.Options{Nodes: 5, Localities: []string{"region=a", "region=b", "region=c", "region=c", "region=d"}}
	runPlaced(t, o, func(t *testing.T, p *placed) {
		const size = 2 << 20
		p.fillWithNoise(numbered(0), size)
		p.must(p.Client().WaitReplicated(t.Context()))
		crossed := p.CountBytesBetweenRegions()
		p.must(p.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 4}}))
		within := crossed.Swap(0)
		p.must(p.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 5}}))
		t.Logf("%d bytes crossed for a move within a region, and %d for one to another", within, crossed.Load())
		if within > size/100 || crossed.Load() < size {
			t.Fail()
		}
	})
}

func TestLeaderOfFreshlySplitRangesIsNotTheOnlySender(t *testing.T) {
	var mu sync.Mutex
	senders := map[rangedesc.StoreID]int{}
	o := rangetest.Options{Nodes: 9, Large: true, Manual: true, SnapshotRate: 1 << 20}
	o.Events.Snapshot = func(e rangekit.SnapshotEvent) {
		mu.Lock()
		defer mu.Unlock()
		if e.Sent && e.Bytes > 0 {
			senders[e.From]++
		}
	}
	runPlaced(t, o, func(t *testing.T, p *placed) {
		var keys [][]byte
		for i := range 30 {
			keys = append(keys, numbered(i))
			p.fillWithNoise(keys[i], 16<<10)
		}
		p.must(p.Client().Split(t.Context(), keys[1:]...))
		_, err := p.Client().Scatter(t.Context(), rangedesc.Span{}, scatter.Options{})
		p.must(err)
		mu.Lock()
		defer mu.Unlock()
		if senders[2] == 0 || senders[3] == 0 {
			t.Errorf("the snapshots came from %v", senders)
		}
	})
}
