package replica_test

import (
	"fmt"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Every replica applies a committed transaction to its own state. The generation
// is the lock: the same transaction does not apply twice.
func ExampleState_Apply() {
	state := replica.State{Desc: rangedesc.Descriptor{
		RangeID: 1, Generation: 4, NextReplicaID: 2,
		Replicas: []rangedesc.Replica{{NodeID: 1, StoreID: 1, ReplicaID: 1}},
	}}
	split := replica.Txn{Kind: replica.Split, Generation: 4, Keys: [][]byte{[]byte("m")}, RangeIDs: []rangedesc.RangeID{2}}

	effect, err := state.Apply(split)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(effect.State.Desc)
	fmt.Println(effect.Born[0].Desc)

	_, err = effect.State.Apply(split)
	fmt.Println(err)

	// Output:
	// r1 [min, "m") gen=5 s1
	// r2 ["m", max) gen=5 s1
	// descriptor changed: expected r1 [min, "m") gen=4, found r1 [min, "m") gen=5 s1
}
