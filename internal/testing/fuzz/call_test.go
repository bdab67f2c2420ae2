package fuzz_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

func callCorpus() [][]byte {
	first := rangedesc.Descriptor{RangeID: 1, Span: span("", "m"), Replicas: []rangedesc.Replica{member(1)}, NextReplicaID: 2, Generation: 1}
	on := func(s rangedesc.StoreID) rangedesc.Placement {
		return rangedesc.Placement{Voters: []rangedesc.StoreID{s}}
	}
	txn := func(kind replica.Kind) *wire.Request {
		return &wire.Request{Kind: wire.KindTxn, Payload: wire.Encode(&replica.Txn{Kind: kind, Generation: 1, MergeID: 9}), Admin: &wire.Admin{Range: 1}}
	}
	policy := &wire.Policy{Voters: 1, MaxRangeBytes: 1 << 30, Rules: []wire.Rule{{Span: span("a", "b"), Voters: 1, Require: []string{"zone=a"}}}}
	requests := []*wire.Request{
		{Kind: wire.KindWrite, Span: span("a", "c"), Payload: []byte("b"), ID: []byte("id")},
		{Kind: wire.KindRead, Span: span("a", "c")},
		{Kind: wire.KindReadPage, Span: span("a", "z")},
		{Kind: wire.KindDirectory},
		{Kind: wire.KindLookup, Admin: &wire.Admin{Keys: [][]byte{[]byte("a")}}},
		{Kind: wire.KindLeaders, Span: span("a", "z")},
		{Kind: wire.KindReplicas, Span: span("a", "z")},
		{Kind: wire.KindRecall, Span: span("a", "z")},
		{Kind: wire.KindHeat},
		{Kind: wire.KindAbort, Admin: &wire.Admin{Op: 9}},
		{Kind: wire.KindDescribe},
		{Kind: wire.KindHistory},
		{Kind: wire.KindAwaitMerge, Admin: &wire.Admin{Op: 9, Range: 1}},
		{Kind: wire.KindCheck, Admin: &wire.Admin{Op: 7}},
		{Kind: wire.KindChecksum, Admin: &wire.Admin{Op: 7, Range: 1}},
		{Kind: wire.KindRecord, Admin: &wire.Admin{Record: &wire.RecordChange{Policy: policy}}},
		{Kind: wire.KindRecord, Admin: &wire.Admin{Record: &wire.RecordChange{Join: &wire.Join{Token: 1, Stores: 1}}}},
		{Kind: wire.KindRecord, Admin: &wire.Admin{Record: &wire.RecordChange{Drain: 2}}},
		txn(replica.Thaw),
		txn(replica.Freeze),
		txn(replica.ClearMerge + 100),
		{Kind: wire.KindChange, Admin: &wire.Admin{Op: 1, Expected: &first, Changes: first.ChangesTo(on(2))}},
		{Kind: wire.KindRelocate, Span: span("m", ""), Admin: &wire.Admin{Placement: on(2), Manual: true}},
		{Kind: wire.KindTransfer, Admin: &wire.Admin{Placement: on(1)}},
		{Kind: wire.KindSplit, Admin: &wire.Admin{Keys: [][]byte{[]byte("c"), []byte("f")}, Manual: true}},
		{Kind: wire.KindHalve, Admin: &wire.Admin{Resent: true, Range: 1}},
		{Kind: wire.KindMerge, Admin: &wire.Admin{Manual: true, ChangeTimeout: time.Second, RollbackTimeout: time.Second}},
	}
	for _, r := range requests {
		r.Store = 1
	}
	return encode(requests...)
}

// calls go to a node of two stores that is a whole cluster, in memory. Each must
// return in time, and none may halt a replica.
var calls = target{callCorpus(), func(t *testing.T, _ uint8, inputs ...[]byte) {
	synctest.Test(t, func(t *testing.T) {
		ctx := node.WithEnv(t.Context(), node.Env{Network: memnet.New(0).Host("host"), FS: disktest.Files(), MemTableBytes: 1 << 20})
		disktest.Check(t, node.Init(ctx, "first"))
		n, err := node.Open(ctx, node.Config{
			Dirs: []string{"first", "second"}, Listen: "host:1", Machine: machine{}, Manual: true, CacheBytes: 8 << 20,
			Events: base.Events{Halt: func(e base.HaltEvent) { t.Error(e.Err) }},
		})
		disktest.Check(t, err)
		defer func() { disktest.Check(t, n.Close()) }()
		disktest.Check(t, n.Router.Split(ctx, [][]byte{[]byte("m")}, "test"))
		for _, input := range inputs {
			var req wire.Request
			if req.Unmarshal(slices.Clone(input)) != nil {
				continue
			}
			const timeout = 100 * time.Millisecond
			ctx, cancel := context.WithTimeout(ctx, timeout)
			began := time.Now()
			_, err := n.Call(ctx, &req)
			if cancel(); time.Since(began) > timeout+learner.DefaultRollbackTimeout {
				t.Errorf("%+v took %v, and gave %v", req, time.Since(began), err)
			}
		}
		synctest.Wait()
		for _, s := range n.Stores {
			checkReplicas(t, s.Disk())
		}
	})
}}

// A merge that commits with its right side unfrozen would halt every replica.
func TestOnlyAFreezeOrAThawComesFromAnotherRange(t *testing.T) {
	right := rangedesc.Descriptor{RangeID: 2, Span: span("m", ""), Replicas: []rangedesc.Replica{member(1)}, NextReplicaID: 2, Generation: 1}
	var requests []*wire.Request
	for _, kind := range []replica.Kind{replica.BeginMerge, replica.CommitMerge} {
		txn := replica.Txn{Kind: kind, Generation: 1, MergeID: 9, Next: right}
		requests = append(requests, &wire.Request{Kind: wire.KindTxn, Store: 1, Payload: wire.Encode(&txn), Admin: &wire.Admin{Range: 1}})
	}
	calls.check(t, 0, encode(requests...)...)
}

func FuzzCalls(f *testing.F)        { calls.fuzz(f) }
func TestMutatedCalls(t *testing.T) { calls.seeded(t, 100, 30) }
