package learner_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/rangekit/rangekit/internal/memgroup"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// A voter moves from s3 to s4. The host here is a set of Raft groups in memory:
// package scatter's example shows what a host implements.
func ExampleChange() {
	host := memgroup.New(1, 2, 3, 4)
	defer host.Close()
	leader := host.AddRange(rangedesc.Span{}, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}}).Replica(1)

	ctx, expected := context.Background(), leader.Status().Desc
	move := []rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 4}, {Type: rangedesc.RemoveVoter, StoreID: 3}}
	fmt.Println(learner.Change(ctx, leader, expected, move, learner.Options{Op: replica.Op{
		Reason: "rebalance",
		OnStep: func(_ context.Context, step string) { fmt.Println(step) },
	}}))

	// The descriptor is the lock, so a second caller with the same one loses.
	_, err := learner.Change(ctx, leader, expected, move, learner.Options{})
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
