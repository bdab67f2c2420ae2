package rangedesc_test

import (
	"fmt"

	"github.com/rangekit/rangekit/rangedesc"
)

func ExampleDescriptor_Plan() {
	d := rangedesc.Descriptor{
		RangeID: 7, Span: rangedesc.Prefix([]byte("user/")), Generation: 1, NextReplicaID: 3,
		Replicas: []rangedesc.Replica{{NodeID: 1, StoreID: 1, ReplicaID: 1}, {NodeID: 2, StoreID: 2, ReplicaID: 2}},
	}
	nodeOf := func(s rangedesc.StoreID) (rangedesc.NodeID, bool) { return rangedesc.NodeID(s), s <= 3 }

	plan, err := d.Plan(d.ChangesTo(rangedesc.Placement{Voters: []rangedesc.StoreID{1, 3}}), nodeOf)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(plan.Added)
	fmt.Println(plan.Swapped)
	fmt.Println(plan.Swapped.Leave())
	fmt.Println(plan.Swapped.Leave().RemoveLearners())

	_, err = d.Plan([]rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 9}}, nodeOf)
	fmt.Println(err)

	// Output:
	// r7 ["user/", "user0") gen=2 s1 s2 s3(learner)
	// r7 ["user/", "user0") gen=3 s1 s2(demoting-to-learner) s3(incoming)
	// r7 ["user/", "user0") gen=4 s1 s2(learner) s3
	// r7 ["user/", "user0") gen=5 s1 s3
	// invalid change: unknown store s9
}
