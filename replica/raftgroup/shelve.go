package raftgroup

import (
	"slices"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// A group at rest has a leader, and one log that each replica holds and has applied. Raft's state then
// follows from the term, the leader and the log's end. So a driver that is shelved drops it, and builds it
// again when it is next needed. Nothing outside can tell: no message is sent, and nothing is written.

// Shelve frees a third of the memory of a replica that has slept since the last call. Waking it then
// takes some microseconds more. It is optional, for a program with very many ranges to call every few seconds.
func (d *Driver) Shelve() {
	if d.stopped != nil || !d.sleep.asleep {
		return
	}
	if !d.sleep.noticed {
		d.sleep.noticed = true
		return
	}
	defer d.haltOnPanic()
	d.out = nil
	if d.node == nil || !d.atRest() {
		return
	}
	d.node = nil
	d.own.unapplied = backlog{} // These are empty, but keep their room.
	for i := range d.peers {
		d.peers[i].missing = backlog{}
	}
}

// atRest reports whether Raft knows nothing that the driver does not.
func (d *Driver) atRest() bool {
	rests := d.leader != 0 && d.applied.Index == d.last && d.unsynced == 0 && !d.node.HasReady()
	if d.isLeader() {
		d.followers(func(_ *peer, progress tracker.Progress) { rests = rests && progress.Match == d.last })
	}
	return rests
}

// restedProgress is what a shelved leader's Raft knew of each follower.
func (d *Driver) restedProgress() tracker.Progress {
	return tracker.Progress{State: tracker.StateReplicate, Match: d.last, Next: d.last + 1}
}

// raft returns the Raft node, which it builds again if the driver is shelved.
func (d *Driver) raft() *raft.RawNode {
	if d.node == nil {
		d.unshelve()
	}
	return d.node
}

func (d *Driver) unshelve() {
	if d.isLeader() {
		d.node = d.rebuildLeader()
	} else {
		d.node = d.rebuildFollower()
	}
	if s := d.node.BasicStatus(); s.GetTerm() != d.hard.Term || s.GetVote() != d.hard.Vote || s.Lead != uint64(d.leader) || s.Applied != d.last {
		d.halt(errors.AssertionFailedf("raft was shelved at %+v, and came back as %v", d.hard, s))
	}
}

// rebuildFollower starts as after a restart, and then hears again who leads.
func (d *Driver) rebuildFollower() *raft.RawNode {
	node := d.newNode(d.storage(), d.last)
	_ = node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: new(uint64(d.leader)), Term: new(d.hard.Term)})
	node.Ready() // The leader has had its answer.
	return node
}

// rebuildLeader has a new node win the driver's term again, in private, since Raft has no other way to
// make a leader. Each answer that it is given is true: a quorum did vote for it, and all do hold the log.
//
// Its scratch log ends one entry early. So the entry that a new leader appends stands in for the
// real log's last, which has the same index and term.
func (d *Driver) rebuildLeader() *raft.RawNode {
	index, term := d.last-1, d.hard.Term-1
	scratch := raft.NewMemoryStorage() // None of these calls on it can fail.
	_ = scratch.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: &index, Term: &term, ConfState: d.state.Desc.ConfState()}})
	_ = scratch.SetHardState(&raftpb.HardState{Term: &term, Commit: &index})
	storage := &struct{ raft.Storage }{scratch}
	node := d.newNode(storage, index)
	_ = node.Campaign()
	for node.HasReady() {
		ready := node.Ready()
		_ = scratch.Append(ready.Entries)
		for _, m := range ready.Messages {
			for _, answer := range slices.Concat(m.GetResponses(), assent(m)) {
				_ = node.Step(answer)
			}
		}
	}
	storage.Storage = d.storage()
	return node
}

// assent returns what a follower that agrees would answer to m, if anything.
func assent(m *raftpb.Message) []*raftpb.Message {
	answer := &raftpb.Message{From: m.To, To: m.From, Term: m.Term, Index: new(m.GetIndex() + uint64(len(m.GetEntries())))}
	switch m.GetType() {
	case raftpb.MsgPreVote:
		answer.Type = raftpb.MsgPreVoteResp.Enum()
	case raftpb.MsgVote:
		answer.Type = raftpb.MsgVoteResp.Enum()
	case raftpb.MsgApp:
		answer.Type = raftpb.MsgAppResp.Enum()
	default:
		return nil
	}
	return []*raftpb.Message{answer}
}
