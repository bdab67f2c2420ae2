package route

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

func describe(id, generation int64, start, end string) rangedesc.Descriptor {
	d := rangedesc.Descriptor{
		RangeID: rangedesc.RangeID(id), Generation: generation, NextReplicaID: 4,
		Span: rangedesc.Span{Start: []byte(start), End: []byte(end)},
	}
	for i := int32(1); i <= 3; i++ {
		d.Replicas = append(d.Replicas, rangedesc.Replica{NodeID: rangedesc.NodeID(i), StoreID: rangedesc.StoreID(i), ReplicaID: rangedesc.ReplicaID(i)})
	}
	return d
}

func TestCacheGivesTheNewestDescriptorOfEachKey(t *testing.T) {
	bounds := []string{"", "b", "c", "d", "e", "f", "g", ""}
	for seed := range uint64(200) {
		random, c := rand.New(rand.NewPCG(seed, 0)), newCache()
		newest := make([]int64, len(bounds)-1)
		for _, n := range random.Perm(12) {
			generation, from := int64(n+1), random.IntN(len(newest))
			to := from + 1 + random.IntN(len(newest)-from)
			c.learn(describe(1+random.Int64N(3), generation, bounds[from], bounds[to]), 0)
			for i := range newest {
				if i >= from && i < to {
					newest[i] = max(newest[i], generation)
				}
				var got int64
				if e := c.get([]byte(bounds[i])); e != nil {
					got = e.desc.Generation
				}
				if got != newest[i] {
					t.Fatalf("seed %d: %q has generation %d, want %d", seed, bounds[i], got, newest[i])
				}
			}
		}
	}
}

func TestCacheTarget(t *testing.T) {
	c, desc := newCache(), describe(1, 2, "", "")
	for _, step := range []struct {
		what string
		do   func()
		want int32
	}{
		{"a leader", func() { c.learn(desc, 3) }, 3},
		{"no leader", func() { c.learn(desc, 0) }, 3},
		{"a leader that is no member", func() { c.learn(desc, 9) }, 3},
		{"an older descriptor's leader", func() { c.learn(describe(1, 1, "", ""), 2) }, 3},
		{"a malformed descriptor", func() { c.learn(rangedesc.Descriptor{RangeID: 1, Generation: 9}, 2) }, 3},
		{"a failure", func() { c.get(nil).pass(3) }, 1},
		{"a new leader", func() { c.learn(desc, 2) }, 2},
		{"a late report of the old failure", func() { c.get(nil).pass(3) }, 2},
	} {
		if step.do(); c.get(nil).target.Load() != step.want {
			t.Fatalf("after %s the target is s%d, want s%d", step.what, c.get(nil).target.Load(), step.want)
		}
	}
}

func TestTiling(t *testing.T) {
	tiles := newTiling()
	for _, step := range []struct {
		add  wire.Report
		want string // The ranges as ID@store, and the gaps, in ["a", "y").
	}{
		{wire.Report{Desc: describe(1, 1, "", ""), Store: 1}, `[r1@s1] []`},
		{wire.Report{Desc: describe(2, 2, "g", "m"), Store: 1}, `[r2@s1] [["a", "g") ["m", "y")]`},
		{wire.Report{Desc: describe(1, 1, "", ""), Store: 1, Term: 9}, `[r2@s1] [["a", "g") ["m", "y")]`},
		{wire.Report{Desc: describe(3, 2, "m", ""), Store: 1}, `[r2@s1 r3@s1] [["a", "g")]`},
		{wire.Report{Desc: describe(3, 2, "m", ""), Store: 2, Leader: 2}, `[r2@s1 r3@s2] [["a", "g")]`},
		{wire.Report{Desc: describe(3, 2, "m", ""), Store: 3, Term: 1}, `[r2@s1 r3@s3] [["a", "g")]`},
		{wire.Report{Desc: describe(1, 2, "", "a"), Store: 1}, `[r2@s1 r3@s3] [["a", "g")]`},
		{wire.Report{Desc: describe(4, 3, "a", "x"), Store: 1}, `[r4@s1] [["x", "y")]`},
	} {
		tiles.add(&step.add)
		reports, gaps := tiles.within(rangedesc.Span{Start: []byte("a"), End: []byte("y")})
		var names []string
		for _, r := range reports {
			names = append(names, fmt.Sprintf("%v@%v", r.Desc.RangeID, r.Store))
		}
		if got := fmt.Sprint(names, gaps); got != step.want {
			t.Fatalf("after %v: got %s, want %s", step.add.Desc, got, step.want)
		}
	}
}
