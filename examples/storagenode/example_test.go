package storagenode_test

import (
	"context"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/examples/storagenode"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// Six ranges start on one of three nodes. That node truncates a log and restarts. Then one
// replica is moved by hand, and all the ranges are scattered.
func Example() {
	ctx, fs, network := context.Background(), vfs.NewMem(), new(storagenode.Network)
	nodes := map[rangedesc.StoreID]*storagenode.Node{}
	var stores []scatter.Store
	for id := rangedesc.StoreID(1); id <= 3; id++ {
		nodes[id] = must(storagenode.Start(id, fs, id.String(), network))
		defer func() { check(nodes[id].Close()) }()
		stores = append(stores, scatter.Store{ID: id, Node: rangedesc.NodeID(id), Live: true})
	}
	keys := [][]byte{[]byte("a"), []byte("b"), []byte("c"), []byte("d"), []byte("e"), []byte("f")}
	for i, key := range keys {
		id := rangedesc.RangeID(i + 1)
		check(nodes[1].Host.Bootstrap(ctx, id, rangedesc.Prefix(key), rangedesc.Placement{Voters: []rangedesc.StoreID{1}}))
		must(nodes[1].Put(ctx, id, key, fmt.Append(nil, i)))
	}

	// A Host truncates a log every 256 entries, or when it is asked to.
	fmt.Println("entries:", must(nodes[1].LogLen(1)))
	check(nodes[1].Host.TruncateLog(ctx, 1))
	fmt.Println("entries:", must(nodes[1].LogLen(1)))

	check(nodes[1].Close())
	nodes[1] = must(storagenode.Start(1, fs, "s1", network))
	fmt.Printf("after a restart:")
	for i, key := range keys {
		fmt.Printf(" %s=%s", key, must(nodes[1].Get(ctx, rangedesc.RangeID(i+1), key)))
	}

	leader := must(nodes[1].Host.Replica(1))
	move := []rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 2}, {Type: rangedesc.RemoveVoter, StoreID: 1}}
	fmt.Println("\nmoved:", must(learner.Change(ctx, leader, leader.Status().Desc, move, learner.Options{})))

	ranges := append(nodes[2].Host.Leading(), nodes[1].Host.Leading()...)
	report := must(scatter.Run(ctx, network, ranges, scatter.Spread(ranges, stores, scatter.Options{}), scatter.Options{}))
	held := map[rangedesc.StoreID]int{}
	fmt.Printf("after a scatter:")
	for i, r := range report.Ranges {
		store := r.After.Replicas[0].StoreID
		held[store]++
		fmt.Printf(" %s=%s", keys[i], must(nodes[store].Get(ctx, r.After.RangeID, keys[i])))
	}
	fmt.Println("\nranges on each store:", held)

	// Output:
	// entries: 2
	// entries: 0
	// after a restart: a=0 b=1 c=2 d=3 e=4 f=5
	// moved: r1 ["a", "b") gen=5 s2
	// after a scatter: a=0 b=1 c=2 d=3 e=4 f=5
	// ranges on each store: map[s1:2 s2:2 s3:2]
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
