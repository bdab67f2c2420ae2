package rangedesc

import "go.etcd.io/raft/v3/raftpb"

// ConfState returns the Raft configuration that d stands for.
func (d Descriptor) ConfState() *raftpb.ConfState {
	cs, joint := &raftpb.ConfState{AutoLeave: new(false)}, d.Joint()
	for _, r := range d.Replicas {
		id := uint64(r.ReplicaID)
		switch {
		case r.Type.VotesAfter():
			cs.Voters = append(cs.Voters, id)
		case r.Type.demoting():
			cs.LearnersNext = append(cs.LearnersNext, id)
		default:
			cs.Learners = append(cs.Learners, id)
		}
		if joint && r.Type.VotesBefore() {
			cs.VotersOutgoing = append(cs.VotersOutgoing, id)
		}
	}
	return cs
}

// CheckStep checks that next is one legal step of a replica change from d:
// learners come or go, the change is swapped in, or a joint configuration ends.
func (d Descriptor) CheckStep(next Descriptor) error {
	if err := next.Validate(); err != nil {
		return err
	}
	legal := next.RangeID == d.RangeID && next.Span.Equal(d.Span) &&
		next.Generation == d.Generation+1 && next.NextReplicaID >= d.NextReplicaID
	if d.Joint() {
		legal = next.Equal(d.Leave())
	} else {
		for _, r := range next.Replicas {
			legal = legal && d.canBecome(r, next.Joint())
		}
		for _, r := range d.Replicas {
			_, stays := next.ByID(r.ReplicaID)
			legal = legal && (stays || r.Type == Learner && !next.Joint())
		}
	}
	if !legal {
		return invalid("%v does not follow from %v", next, d)
	}
	return nil
}

// canBecome reports whether r may be in the descriptor after d, which is not joint.
func (d Descriptor) canBecome(r Replica, joint bool) bool {
	old, existed := d.ByID(r.ReplicaID)
	if !existed {
		_, taken := d.OnStore(r.StoreID)
		return r.Type == Learner && r.ReplicaID >= d.NextReplicaID && !joint && !taken
	}
	return old.StoreID == r.StoreID && old.NodeID == r.NodeID && old.Type.VotesBefore() == r.Type.VotesBefore()
}

// ConfChanges returns what to pass to Raft's ApplyConfChange, in order, to take
// it from d's configuration to next's. The step must be legal. Learners come
// and go one to a change, because Raft would make several into a joint one.
func (d Descriptor) ConfChanges(next Descriptor) []*raftpb.ConfChangeV2 {
	if d.Joint() && !next.Joint() {
		return []*raftpb.ConfChangeV2{{}}
	}
	var singles []*raftpb.ConfChangeSingle
	add := func(t raftpb.ConfChangeType, r Replica) {
		singles = append(singles, &raftpb.ConfChangeSingle{Type: t.Enum(), NodeId: new(uint64(r.ReplicaID))})
	}
	for _, r := range next.Replicas {
		old, existed := d.ByID(r.ReplicaID)
		switch {
		case existed && old.Type == r.Type:
		case r.Type == VoterIncoming:
			add(raftpb.ConfChangeAddNode, r)
		case !existed || r.Type.demoting():
			add(raftpb.ConfChangeAddLearnerNode, r)
		}
	}
	if next.Joint() && !d.Joint() {
		return []*raftpb.ConfChangeV2{{Transition: raftpb.ConfChangeTransitionJointExplicit.Enum(), Changes: singles}}
	}
	for _, r := range d.Replicas {
		if _, stays := next.ByID(r.ReplicaID); !stays {
			add(raftpb.ConfChangeRemoveNode, r)
		}
	}
	changes := make([]*raftpb.ConfChangeV2, len(singles))
	for i := range singles {
		changes[i] = &raftpb.ConfChangeV2{Changes: singles[i : i+1]}
	}
	return changes
}
