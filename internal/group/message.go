package group

import (
	"math"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// maxPeers bounds the addresses kept, those of strangers included.
const maxPeers = 4 * rangedesc.MaxReplicas

func isVote(t raftpb.MessageType) bool {
	return t == raftpb.MsgVote || t == raftpb.MsgVoteResp || t == raftpb.MsgPreVote || t == raftpb.MsgPreVoteResp
}

func isAnswer(t raftpb.MessageType) bool {
	return t == raftpb.MsgAppResp || t == raftpb.MsgHeartbeatResp
}

// Introduces reports whether m is reason to create the replica that it is for.
func Introduces(m *wire.RaftMessage) bool {
	t := raftpb.MessageType(m.Type)
	return t == raftpb.MsgApp || t == raftpb.MsgHeartbeat || t == raftpb.MsgVote || t == raftpb.MsgPreVote
}

// Validate checks what can be checked of a peer's message without the group.
func Validate(m *wire.RaftMessage) error {
	const most = math.MaxInt64 / 2 // Far from overflow, and beyond any real log.
	switch t := raftpb.MessageType(m.Type); {
	case m.Range < 1 || m.From.ReplicaID < 1 || m.To.ReplicaID < 1 || m.From.ReplicaID == m.To.ReplicaID:
		return errors.New("it is misaddressed")
	case m.Proof != nil:
		return m.Proof.Validate()
	case m.Probe != 0:
		return nil
	case !Introduces(m) && !isVote(t) && !isAnswer(t) && t != raftpb.MsgTimeoutNow:
		return errors.Newf("peers do not send type %d", m.Type)
	case m.Term == 0 || m.Term > most || m.Index > most:
		return errors.New("its term or index is out of range")
	case len(m.Entries) > 0 && (t != raftpb.MsgApp || m.Index < raftlog.Origin().Index):
		return errors.New("it cannot have entries")
	case t == raftpb.MsgApp && m.LogTerm == 0:
		return errors.New("it appends after no entry")
	case len(m.Context) > 0 && !isVote(t): // Raft would take it for a read's, and can panic on it.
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

// DrainFirst reports whether the group must be drained before it can check m: an
// append may have shortened the log, or a vote made it leader.
func (g *Group) DrainFirst(m *wire.RaftMessage) bool {
	t := raftpb.MessageType(m.Type)
	return t == raftpb.MsgHeartbeat && g.stepped || isAnswer(t) && !g.isLeader()
}

// check refuses what would break Raft in the state that it is in.
func (g *Group) check(m *wire.RaftMessage) error {
	switch t := raftpb.MessageType(m.Type); {
	case m.Term < g.hard.Term:
	case t == raftpb.MsgHeartbeat && m.Commit > g.last:
		return errors.Newf("it commits %d, past the log's end at %d", m.Commit, g.last)
	case m.Term > g.hard.Term || !g.isLeader():
	case t == raftpb.MsgAppResp && m.Index > g.last:
		return errors.Newf("it acknowledges %d, past the log's end at %d", m.Index, g.last)
	}
	return nil
}

// Step gives the group a peer's message, which has passed Validate. The group
// keeps pointers into it.
func (g *Group) Step(m *wire.RaftMessage) error {
	if err := g.check(m); err != nil {
		return err
	}
	t, from := raftpb.MessageType(m.Type), g.peer(m.From.ReplicaID)
	if from == nil {
		if len(g.peers) == maxPeers {
			g.setDesc(g.desc)
		}
		g.peers = append(g.peers, peer{Replica: rangedesc.Replica{NodeID: m.From.NodeID, StoreID: m.From.StoreID, ReplicaID: m.From.ReplicaID}})
		from = &g.peers[len(g.peers)-1]
	}
	g.hear(m)
	switch {
	case m.Term < g.hard.Term:
	case isAnswer(t):
		from.answers++
		from.silent, from.filled = 0, from.filled || t == raftpb.MsgAppResp && !m.Reject
	case t == raftpb.MsgTimeoutNow:
		g.handOver.invitation = m
		return nil
	case !isVote(t):
		g.floor = max(g.floor, m.Floor) // The leader lowers it again once it has truncated, maybe before our tick.
	}
	if m.Conf != nil && isVote(t) {
		g.takeHint(*m.Conf)
	}
	g.step(m)
	return nil
}

// takeHint commits the sender's last applied conf change, if the log holds it.
// Otherwise, when a leader dies in mid-change, the survivors can disagree on
// who the voters are and refuse each other for ever.
func (g *Group) takeHint(conf wire.EntryID) {
	// An append that is not yet drained may have replaced the entry.
	if conf.Index > g.hard.Commit && !g.isLeader() && !g.stepped && g.log.Holds(conf) {
		g.CommitTo(conf.Index)
	}
}

// CommitTo commits the log up to index, which is known to be committed.
func (g *Group) CommitTo(index uint64) {
	// With no sender, the heartbeat's answer goes nowhere.
	_ = g.node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), Term: new(g.hard.Term), Commit: &index})
}

// step passes m to Raft, in one allocation and one more for any entries.
func (g *Group) step(m *wire.RaftMessage) {
	x := &struct {
		raftpb.Message
		kind     raftpb.MessageType
		from, to uint64
	}{kind: raftpb.MessageType(m.Type), from: uint64(m.From.ReplicaID), to: uint64(m.To.ReplicaID)}
	x.Type, x.From, x.To, x.Term, x.LogTerm, x.Index = &x.kind, &x.from, &x.to, &m.Term, &m.LogTerm, &m.Index
	x.Commit, x.Reject, x.RejectHint, x.Context = &m.Commit, &m.Reject, &m.RejectHint, m.Context
	if len(m.Entries) > 0 {
		g.stepped = true
		x.Entries = make([]*raftpb.Entry, len(m.Entries))
		entries := make([]struct {
			raftpb.Entry
			kind  raftpb.EntryType
			index uint64
		}, len(m.Entries))
		for i := range entries {
			e := &entries[i]
			e.index, e.kind = m.Index+1+uint64(i), m.Entries[i].Kind()
			e.Type, e.Index, e.Term, e.Data = &e.kind, &e.index, &m.Entries[i].Term, m.Entries[i].Data
			x.Entries[i] = &e.Entry
		}
	}
	_ = g.node.Step(&x.Message) // It refuses only answers from outside the configuration.
}

func (g *Group) send(m *raftpb.Message) {
	to := g.peer(rangedesc.ReplicaID(m.GetTo()))
	if to == nil || g.isLeader() && !to.reachable() {
		return
	}
	out := g.message(to.Replica, m.GetType(), m.GetTerm())
	out.LogTerm, out.Index, out.Commit = m.GetLogTerm(), m.GetIndex(), m.GetCommit()
	out.Reject, out.RejectHint, out.Context = m.GetReject(), m.GetRejectHint(), m.GetContext()
	out.Entries = wire.AppendEntries(out.Entries, m.GetEntries())
	if isVote(m.GetType()) && g.conf.Index != 0 {
		out.Conf = &g.conf
	}
	g.host.Send(out)
	clear(out.Entries)
}

// message returns the buffer for outgoing messages, addressed afresh.
func (g *Group) message(to rangedesc.Replica, t raftpb.MessageType, term uint64) *wire.RaftMessage {
	floor := max(g.floor, g.log.Truncated()) // The floor may be up for just one tick, in which nothing is sent.
	g.out = wire.RaftMessage{Range: g.desc.RangeID, From: g.self, To: to, Type: int32(t), Term: term, Floor: floor, Entries: g.out.Entries[:0]}
	return &g.out
}

// Farewell has a leader that is about to halt tell its followers what is committed.
func (g *Group) Farewell() {
	g.followers(func(p *peer, _ tracker.Progress) { g.tellCommit(p) })
}

// tellCommit takes an append: a heartbeat commits only what the follower has acknowledged.
func (g *Group) tellCommit(p *peer) {
	if term, err := g.log.Term(g.hard.Commit); err == nil && g.isLeader() && p != nil && p.reachable() {
		m := g.message(p.Replica, raftpb.MsgApp, g.hard.Term)
		m.Index, m.LogTerm, m.Commit = g.hard.Commit, term, g.hard.Commit
		g.host.Send(m)
	}
}

func (g *Group) heartbeat(sleep uint64) {
	g.followers(func(p *peer, pr tracker.Progress) {
		if p.reachable() {
			m := g.message(p.Replica, raftpb.MsgHeartbeat, g.hard.Term)
			m.Commit, m.Sleep = min(pr.Match, g.hard.Commit), sleep
			g.host.Send(m)
		}
	})
}

// Follow has the group hear from a leader, and with announce, tell it how far
// the log is known to match.
func (g *Group) Follow(leader rangedesc.Replica, term uint64, announce bool) {
	m := &wire.RaftMessage{From: leader, To: g.self, Type: int32(raftpb.MsgHeartbeat), Term: term}
	if announce {
		m.Type = int32(raftpb.MsgApp) // Raft answers an append below its commit index with that index.
	}
	_ = g.Step(m) // It commits nothing, so it passes the check.
}

// Filled returns the message that tells a leader that its snapshot has brought
// the recipient to index. Replication resumes with it at once.
func Filled(h *wire.SnapshotHeader, index uint64) *wire.RaftMessage {
	return &wire.RaftMessage{Range: h.Range, From: h.To, To: h.From, Type: int32(raftpb.MsgAppResp), Term: h.Term, Index: index}
}

// LeaderReplica returns the leader's address, or false if there is no other leader.
func (g *Group) LeaderReplica() (rangedesc.Replica, bool) {
	if p := g.peer(g.leader); p != nil {
		return p.Replica, true
	}
	return rangedesc.Replica{}, false
}
