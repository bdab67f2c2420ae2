package raftgroup

import (
	"math"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"
)

// AppendEntries appends Raft's entries to dst. It shares their data.
func AppendEntries(dst []Entry, entries []*raftpb.Entry) []Entry {
	for _, e := range entries {
		dst = append(dst, Entry{Term: e.GetTerm(), Conf: isTxn(e), V1: e.GetType() == raftpb.EntryConfChange, Data: e.GetData()})
	}
	return dst
}

// Kind returns the entry's type as Raft has it.
func (e *Entry) Kind() raftpb.EntryType {
	switch {
	case !e.Conf:
		return raftpb.EntryNormal
	case e.V1:
		return raftpb.EntryConfChange
	default:
		return raftpb.EntryConfChangeV2
	}
}

func (m *Message) kind() raftpb.MessageType { return raftpb.MessageType(m.Type) }

func isVote(t raftpb.MessageType) bool {
	return t == raftpb.MsgVote || t == raftpb.MsgVoteResp || t == raftpb.MsgPreVote || t == raftpb.MsgPreVoteResp
}

func isAnswer(t raftpb.MessageType) bool {
	return t == raftpb.MsgAppResp || t == raftpb.MsgHeartbeatResp
}

// Introduces reports whether m is reason to create the replica that it is for,
// uninitialised, if its store has none.
func (m *Message) Introduces() bool {
	t := m.kind()
	return t == raftpb.MsgApp || t == raftpb.MsgHeartbeat || t == raftpb.MsgVote || t == raftpb.MsgPreVote
}

// MayOvertake reports whether m is small, and may arrive before messages that were sent
// earlier. A transport should keep such messages from waiting behind entries, since
// they are what holds off an election.
func (m *Message) MayOvertake() bool {
	t := m.kind()
	return m.Probe != 0 || isVote(t) || t == raftpb.MsgHeartbeatResp || t == raftpb.MsgHeartbeat && m.Sleep == 0
}

// Validate checks what can be checked of a peer's message without its group.
func (m *Message) Validate() error {
	const most = math.MaxInt64 / 2 // Far from overflow, and beyond any real log.
	switch t := m.kind(); {
	case m.Range < 1 || m.From.ReplicaID < 1 || m.To.ReplicaID < 1 || m.From.ReplicaID == m.To.ReplicaID:
		return errors.New("it is misaddressed")
	case m.Proof != nil:
		return m.Proof.Validate()
	case m.Probe != 0:
		return nil
	case !m.Introduces() && !isVote(t) && !isAnswer(t) && t != raftpb.MsgTimeoutNow:
		return errors.Newf("peers do not send type %d", m.Type)
	case m.Term == 0 || m.Term > most || m.Index > most:
		return errors.New("its term or index is out of range")
	case len(m.Entries) > 0 && t != raftpb.MsgApp:
		return errors.New("it cannot have entries")
	case t == raftpb.MsgApp && m.LogTerm == 0:
		return errors.New("it appends after no entry")
	case len(m.Context) > 0 && !isVote(t) && t != raftpb.MsgHeartbeat: // A leader would take it for a read's, and can panic on it.
		return errors.New("it cannot have a context")
	}
	term := m.LogTerm
	for _, e := range m.Entries {
		if e.Term < term || e.Term > m.Term {
			return errors.New("its entries' terms are out of order")
		}
		term = e.Term
	}
	return nil
}

// toRaft returns m as Raft has it, which keeps pointers into m. Every field of Raft's
// is a pointer, so it takes care to make one allocation, and two more for any entries.
func (m *Message) toRaft() *raftpb.Message {
	x := &struct {
		raftpb.Message
		kind     raftpb.MessageType
		from, to uint64
	}{kind: m.kind(), from: uint64(m.From.ReplicaID), to: uint64(m.To.ReplicaID)}
	x.Message = raftpb.Message{
		Type: &x.kind, From: &x.from, To: &x.to, Term: &m.Term, LogTerm: &m.LogTerm, Index: &m.Index,
		Commit: &m.Commit, Reject: &m.Reject, RejectHint: &m.RejectHint, Context: m.Context,
	}
	if len(m.Entries) == 0 {
		return &x.Message
	}
	x.Entries = make([]*raftpb.Entry, len(m.Entries))
	entries := make([]struct {
		raftpb.Entry
		kind  raftpb.EntryType
		index uint64
	}, len(m.Entries))
	for i := range entries {
		e, from := &entries[i], &m.Entries[i]
		e.kind, e.index = from.Kind(), m.Index+1+uint64(i)
		e.Entry = raftpb.Entry{Type: &e.kind, Index: &e.index, Term: &from.Term, Data: from.Data}
		x.Entries[i] = &e.Entry
	}
	return &x.Message
}

// fromRaft sets the fields that m shares with Raft's message, other than its addresses.
func (m *Message) fromRaft(r *raftpb.Message) {
	m.Type = int32(r.GetType())
	m.Term = r.GetTerm()
	m.LogTerm = r.GetLogTerm()
	m.Index = r.GetIndex()
	m.Commit = r.GetCommit()
	m.Entries = AppendEntries(m.Entries[:0], r.GetEntries())
	m.Reject = r.GetReject()
	m.RejectHint = r.GetRejectHint()
	m.Context = r.GetContext()
}
