package learner_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
)

// A voter moves from s3 to s4. The stores here are a test cluster in memory: package
// raftgroup's example shows what a real one supplies.
func ExampleChange() {
	cluster, err := grouptest.New(grouptest.Config{Nodes: []rangedesc.NodeID{1, 2, 3, 4}})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	r, err := cluster.AddRange(rangedesc.Span{}, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}})
	if err != nil {
		log.Fatal(err)
	}
	leader := r.Replica(1)

	ctx, expected := context.Background(), leader.Status().Desc
	move := []rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 4}, {Type: rangedesc.RemoveVoter, StoreID: 3}}
	fmt.Println(learner.Change(ctx, leader, expected, move, learner.Options{Op: replica.Op{
		Reason: "rebalance",
		OnStep: func(_ context.Context, step string) { fmt.Println(step) },
	}}))

	// The descriptor is the lock, so a second caller with the same one loses.
	_, err = learner.Change(ctx, leader, expected, move, learner.Options{})
	fmt.Println(errors.Is(err, replica.ErrDescriptorChanged))

	// Output:
	// check
	// add
	// fill
	// swap
	// leave
	// remove
	// r1 [min, max) gen=5 s1 s2 s4 <nil>
	// true
}
