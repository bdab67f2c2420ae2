package raftgroup

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
)

// Drain does all that Raft has to do: it saves to the log, sends messages, and takes
// committed entries for Commands and NextTxn.
func (d *Driver) Drain() {
	defer d.haltOnPanic()
	for d.stopped == nil {
		if d.node != nil && d.node.HasReady() && d.handle(d.node.Ready()) {
			continue
		}
		d.stepped = false
		if !d.advanceHandOver() && !d.advanceCampaign() {
			return
		}
	}
}

// advanceCampaign starts the election that is due, and reports whether it did.
func (d *Driver) advanceCampaign() bool {
	if !d.campaign || !d.mayCampaign() {
		return false
	}
	d.campaign = false
	d.election.begin()
	_ = d.raft().Campaign() // It cannot fail.
	return true
}

// handle acts on a Ready. It returns false if that was empty, as it is for as long as
// the log is loading entries that have committed.
func (d *Driver) handle(rd raft.Ready) bool {
	term, leader, commit := d.hard.Term, d.leader, d.hard.Commit
	if rd.SoftState != nil {
		d.leader = rangedesc.ReplicaID(rd.Lead)
	}
	if rd.HardState != nil {
		d.hard.Term = rd.GetTerm()
		d.hard.Vote = rd.GetVote()
		d.hard.Commit = rd.GetCommit()
	}
	if term != d.hard.Term || leader != d.leader {
		d.leaderMoved()
	}
	// A commit index alone can be learned again. But the one that covers a conf change
	// must be durable along with the next, or a restart could fall two behind.
	if rd.MustSync {
		d.log.Save(d.hard, rd.Entries)
		d.last = d.log.Last()
	}
	d.committed = append(d.committed, rd.CommittedEntries...)
	for _, m := range rd.Messages {
		switch m.GetType() {
		case raftpb.MsgStorageAppend:
			d.afterSync(slices.DeleteFunc(m.GetResponses(), d.sendIfPreVote))
		case raftpb.MsgStorageApply: // Its entries are the CommittedEntries.
		case raftpb.MsgApp:
			if d.worthSending(m, commit) {
				d.send(m)
			}
		default:
			d.send(m)
		}
	}
	return rd.SoftState != nil || len(rd.Messages) > 0
}

// worthSending is false of an append that only says that the commit index has moved
// on from before, which would double the messages of a write. An empty append from
// short of the log's end is how Raft recovers a window of lost ones.
func (d *Driver) worthSending(app *raftpb.Message, before uint64) bool {
	onlyCommit := len(app.GetEntries()) == 0 && app.GetIndex() >= d.last && d.hard.Commit != before
	return !onlyCommit || d.announce > before
}

func (d *Driver) leaderMoved() {
	d.handOver.to = 0
	d.floor = 0
	for i := range d.peers {
		d.peers[i].standing = standing{owed: d.hard.Commit}
	}
	if d.leader != 0 {
		d.election = election{}
	}
	if d.replica != nil {
		d.replica.SetLeader(d.hard.Term, d.leader)
	}
}

// sendIfPreVote sends m if it grants a pre-vote, and reports whether it did. That promises
// nothing, so it need not wait for a sync, during which a split might replace this driver.
func (d *Driver) sendIfPreVote(m *raftpb.Message) bool {
	grants := m.GetType() == raftpb.MsgPreVoteResp && !m.GetReject() && m.GetTo() != uint64(d.self.ReplicaID)
	if grants {
		d.send(m)
	}
	return grants
}

// afterSync delivers the votes and acknowledgements that vouch for what has been
// saved, once that is durable.
func (d *Driver) afterSync(messages []*raftpb.Message) {
	if len(messages) == 0 {
		return
	}
	node := d.node
	d.unsynced++
	d.log.AfterSync(func() {
		if d.stopped != nil || d.node != node { // A snapshot has made them moot.
			return
		}
		defer d.haltOnPanic()
		d.unsynced--
		for _, m := range messages {
			if m.GetTo() == uint64(d.self.ReplicaID) {
				_ = node.Step(m) // Our own vote or append no longer counts if we were removed.
			} else {
				d.send(m)
			}
		}
	})
}

// Propose appends a command to the log and returns its place. It returns false, and
// appends nothing, unless the replica is Leading and not HandingOver.
//
// The command has taken effect if an entry is applied at that place, and never will if
// the place is [EntryID.PassedBy] another.
func (d *Driver) Propose(command []byte) (at EntryID, ok bool) {
	return d.propose(func() error { return d.raft().Propose(command) })
}

func (d *Driver) propose(appendEntry func() error) (at EntryID, ok bool) {
	defer d.haltOnPanic()
	if d.stepped {
		d.Drain() // A message may have deposed it.
	}
	if !d.Leading() || d.HandingOver() {
		return at, false
	}
	d.Wake()
	if appendEntry() != nil {
		return at, false
	}
	d.last++
	for i := range d.peers {
		d.peers[i].chargeEntry()
	}
	return EntryID{Index: d.last, Term: d.hard.Term}, true
}

// Announce has the followers told at once when the log up to its present end
// commits. Otherwise they hear of it with the next append or heartbeat.
func (d *Driver) Announce() { d.announce = d.last }

// IDOf returns an entry's place.
func IDOf(e *raftpb.Entry) EntryID { return EntryID{Index: e.GetIndex(), Term: e.GetTerm()} }

// PassedBy reports whether a committed entry proves that nothing will commit at id
// after it: it has that index or a later one, or a later term.
func (id EntryID) PassedBy(committed EntryID) bool {
	return committed.Index >= id.Index || committed.Term > id.Term
}
