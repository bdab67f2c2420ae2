package store

import (
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// absent is what the disk says of replicas that are not in memory. The loop owns it, and
// keeps it whole so that it need not read the disk to admit a replica.
type absent struct {
	// tombstones has the least replica ID of each range that the store may still hold.
	tombstones map[rangedesc.RangeID]rangedesc.ReplicaID
	// votes has the hard states of uninitialised replicas. Without them, one that was
	// dropped from memory could vote twice.
	votes map[rangedesc.RangeID]raftgroup.HardState
}

func loadAbsent(d *disk.Disk, present []records.Replica) (a absent, err error) {
	if a.tombstones, err = records.Tombstones(d); err != nil {
		return a, err
	}
	a.votes, err = records.HardStates(d)
	for _, r := range present {
		delete(a.votes, r.State.Desc.RangeID)
	}
	return a, err
}

// admit reports whether the store may hold the replica with this ID, and returns
// the term and vote that it already has here.
func (a absent) admit(id rangedesc.RangeID, replicaID rangedesc.ReplicaID) (hard raftgroup.HardState, ok bool) {
	hard = a.votes[id]
	ok = replicaID >= a.tombstones[id] && replicaID >= hard.Replica
	if hard.Replica != replicaID {
		hard = raftgroup.HardState{Replica: replicaID}
	}
	return hard, ok
}

// bury records a tombstone that is being written.
func (a absent) bury(id rangedesc.RangeID, tombstone rangedesc.ReplicaID) {
	a.tombstones[id] = tombstone
	delete(a.votes, id)
}

// keepVote records the hard state of an uninitialised replica that is leaving memory.
func (a absent) keepVote(id rangedesc.RangeID, hard raftgroup.HardState) {
	if hard.Term != 0 { // Otherwise it never saved one.
		a.votes[id] = hard
	}
}
