package memgroup

import (
	"io"
	"log"
	"math"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// member is one replica: it drives Raft, and tells a replica.Replica what Raft
// does. The cluster's lock guards it. A real host also splits and merges.
type member struct {
	*Range
	self    rangedesc.Replica
	replica *replica.Replica
	raft    *raft.RawNode
	log     *raft.MemoryStorage

	state    replica.State
	applied  uint64
	lastTxn  position
	peers    map[uint64]rangedesc.StoreID // Senders, whom the descriptor may not yet list.
	answers  map[uint64]uint64
	cleaning bool
}

// position names a log entry.
type position struct{ index, term uint64 }

// envelope is a message on its way.
type envelope struct {
	from    *member
	to      rangedesc.StoreID
	message *raftpb.Message
	lastTxn position // The sender's, so that the receiver knows it to be committed.
}

// start puts a replica on its store. With the zero state, it waits for a snapshot.
func (r *Range) start(self rangedesc.Replica, state replica.State) {
	m := &member{
		Range: r, self: self, state: state, log: raft.NewMemoryStorage(),
		peers: map[uint64]rangedesc.StoreID{}, answers: map[uint64]uint64{},
	}
	if state.Desc.RangeID != 0 {
		// The log starts after index 1, so an empty replica can only begin with a snapshot.
		m.applied = 1
		check(m.log.ApplySnapshot(m.snapshot(1)))
		check(m.log.SetHardState(&raftpb.HardState{Term: new(uint64(1)), Commit: new(m.applied)}))
	}
	m.raft = must(raft.NewRawNode(&raft.Config{
		ID: uint64(self.ReplicaID), Storage: m.log, Applied: m.applied,
		ElectionTick: electionTicks, HeartbeatTick: 1, MaxSizePerMsg: math.MaxUint64, MaxInflightMsgs: 256,
		PreVote: true, CheckQuorum: true, StepDownOnRemoval: true, DisableProposalForwarding: true,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	}))
	m.replica = replica.New(m, self.ReplicaID, state)
	r.members[self.StoreID] = m
}

func (m *member) snapshot(term uint64) *raftpb.Snapshot {
	return &raftpb.Snapshot{
		Data:     must(m.state.Marshal()),
		Metadata: &raftpb.SnapshotMetadata{Index: new(m.applied), Term: new(term), ConfState: m.state.Desc.ConfState()},
	}
}

func (m *member) running() bool { return m.replica.Status().Stopped == nil }

func (m *member) stop(why string, proof *rangedesc.Descriptor) {
	if m.running() {
		m.replica.Stop(errors.New(why), proof)
	}
}

func (m *member) handleReady() {
	for m.running() && m.raft.HasReady() {
		ready := m.raft.Ready()
		if !raft.IsEmptySnap(ready.Snapshot) {
			m.restore(ready.Snapshot)
		}
		if !raft.IsEmptyHardState(ready.HardState) {
			check(m.log.SetHardState(ready.HardState))
		}
		check(m.log.Append(ready.Entries))
		for _, message := range ready.Messages {
			m.send(message)
		}
		status := m.raft.BasicStatus()
		if s := m.replica.Status(); s.Term != status.GetTerm() || uint64(s.Leader) != status.Lead {
			m.replica.SetLeader(status.GetTerm(), rangedesc.ReplicaID(status.Lead))
		}
		for _, entry := range ready.CommittedEntries {
			m.apply(entry)
		}
		m.raft.Advance(ready) // Before the lock is free, and so before the next Propose.
		if desc := m.state.Desc; desc.Removed(m.self.ReplicaID) {
			m.stop("it was removed", &desc)
		}
	}
}

func (m *member) restore(snap *raftpb.Snapshot) {
	check(m.log.ApplySnapshot(snap))
	m.state, m.applied = replica.State{}, snap.GetMetadata().GetIndex()
	check(m.state.Unmarshal(snap.GetData()))
	m.lastTxn = position{m.applied, snap.GetMetadata().GetTerm()}
	m.replica.Restored(m.applied, m.lastTxn.term, m.state)
}

func (m *member) apply(entry *raftpb.Entry) {
	m.applied = entry.GetIndex()
	if entry.GetType() != raftpb.EntryConfChangeV2 {
		m.replica.Applied(m.applied, entry.GetTerm())
		return
	}
	txn := must(replica.DecodeTxn(entry))
	effect, rejected := m.state.Apply(txn)
	if rejected == nil {
		for _, change := range m.state.Desc.ConfChanges(effect.State.Desc) {
			m.raft.ApplyConfChange(change)
		}
		m.state = effect.State
	}
	if m.state.Desc.Generation > m.newest.Generation {
		m.newest, m.history = m.state.Desc, append(m.history, txn)
	}
	m.lastTxn = position{m.applied, entry.GetTerm()}
	m.replica.AppliedTxn(m.applied, entry.GetTerm(), m.state, rejected)
}

func (m *member) send(message *raftpb.Message) {
	to := m.peers[message.GetTo()]
	if r, listed := m.state.Desc.ByID(rangedesc.ReplicaID(message.GetTo())); listed {
		to = r.StoreID
	}
	if to != 0 {
		m.c.network = append(m.c.network, envelope{m, to, message, m.lastTxn})
	}
}

func (m *member) receive(e envelope) {
	m.peers[e.message.GetFrom()] = e.from.self.StoreID
	switch e.message.GetType() {
	case raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgPreVote, raftpb.MsgPreVoteResp:
		m.learnCommit(e.lastTxn)
	case raftpb.MsgAppResp, raftpb.MsgHeartbeatResp:
		m.answers[e.message.GetFrom()]++
		defer m.replica.Progressed()
	default:
	}
	_ = m.raft.Step(e.message) // Raft refuses replies from a replica that has left.
}

// learnCommit commits an entry that a voter or a candidate has applied. Without
// this, survivors that disagree on whether a change committed may never elect.
func (m *member) learnCommit(at position) {
	status := m.raft.BasicStatus()
	if term, err := m.log.Term(at.index); err == nil && term == at.term && at.index > status.GetCommit() {
		_ = m.raft.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), Term: new(status.GetTerm()), Commit: new(at.index)})
		m.handleReady()
	}
}

func (m *member) tick() {
	if m.raft.BasicStatus().RaftState == raft.StateLeader {
		m.raft.Tick()
	}
	// A replica may be removed without seeing that entry, so it asks its peers.
	for store, peer := range m.members {
		if desc := peer.state.Desc; peer.running() && m.c.connected(m.self.StoreID, store) && desc.Removed(m.self.ReplicaID) {
			m.stop("it was removed", &desc)
		}
	}
}

// cleanUp starts to clear what an earlier owner left. After a failure it starts
// again at the next event, where a real host would back off.
func (m *member) cleanUp() {
	if m.cleaning || m.c.gates[CleanUp] != nil || !m.replica.Abandoned() {
		return
	}
	m.cleaning = true
	m.c.workers.Go(func() {
		_ = learner.CleanUp(m.c.ctx, m.replica, learner.Options{Op: replica.Op{Yield: true, OnStep: m.c.OnStep}})
		m.c.mu.Lock()
		defer m.c.mu.Unlock()
		m.cleaning = false
	})
}
