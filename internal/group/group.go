// Package group drives one raft.RawNode, and keeps it clear of the inputs and
// the states in which it would panic or hang. It does no waiting. A Group is for
// one goroutine.
package group

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Tick is how often an awake group must be ticked. An election starts after ten
// to twenty ticks of silence.
const (
	Tick          = 100 * time.Millisecond
	electionTicks = 10
)

// Host is what a group needs from its store.
type Host interface {
	// Send queues m, which is valid only during the call. It may be lost.
	Send(m *wire.RaftMessage)
	// Live reports whether a replica's store answers, and its node's incarnation.
	Live(r rangedesc.Replica) (incarnation uint64, live bool)
	raftlog.Writes
}

// Group is one replica's part in its Raft group.
type Group struct {
	host Host
	node *raft.RawNode
	log  *raftlog.Log
	self rangedesc.Replica
	desc rangedesc.Descriptor // Only RangeID is set until the replica is initialised.

	// As of the last Drain.
	hard    wire.HardState
	leader  rangedesc.ReplicaID
	stepped bool // An append has been stepped since.

	last    uint64 // Counts proposals at once.
	applied wire.EntryID
	conf    wire.EntryID // The last applied conf change.

	peers    []peer
	probes   uint64 // How many it has sent.
	announce uint64 // The last entry whose commit followers should not wait to hear of.

	handOver handOver
	sleep    sleep
	floor    uint64 // How far the log may be truncated.
	out      wire.RaftMessage
}

// peer is a replica that is in the descriptor, or has written to us.
type peer struct {
	rangedesc.Replica
	answers uint64
	probed  uint64 // The last probe that it answered.
	silent  int    // Ticks since its last answer.
	pin     uint64 // The index of the snapshot on its way there, or zero.
	filled  bool   // It has acknowledged part of the log.
	demoted bool   // It has been more than a learner.
}

// reachable is false of a new learner, which hears nothing until its snapshot:
// it would only ask for one. It is false too of one that is only waiting to be removed.
func (p *peer) reachable() bool { return p.Type != rangedesc.Learner || p.filled && !p.demoted }

// storage adds the configuration, which is derived and never stored.
type storage struct {
	*raftlog.Log
	hard wire.HardState
	conf *raftpb.ConfState
}

func (s *storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return &raftpb.HardState{Term: &s.hard.Term, Vote: &s.hard.Vote, Commit: &s.hard.Commit}, s.conf, nil
}

// New returns the group of replica self, which has applied so much of log and
// is at desc.
func New(host Host, self rangedesc.Replica, desc rangedesc.Descriptor, log *raftlog.Log, applied wire.Applied) (*Group, error) {
	g := &Group{host: host, log: log, self: self, hard: log.Hard(), last: log.Last(), applied: applied.Last, conf: applied.Conf}
	g.hard.Commit = max(g.hard.Commit, g.applied.Index)
	g.setDesc(desc)
	var err error
	g.node, err = raft.NewRawNode(&raft.Config{
		ID:                        uint64(self.ReplicaID),
		ElectionTick:              electionTicks,
		HeartbeatTick:             2,
		Storage:                   &storage{log, g.hard, desc.ConfState()},
		Applied:                   g.applied.Index,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             1 << 20,
		MaxCommittedSizePerReady:  16 << 20,
		MaxInflightMsgs:           256,
		MaxInflightBytes:          32 << 20,
		CheckQuorum:               true,
		PreVote:                   true,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		Logger:                    quiet{},
	})
	return g, err
}

// Term returns the current term.
func (g *Group) Term() uint64 { return g.hard.Term }

// Hard returns the current term, vote and commit index.
func (g *Group) Hard() wire.HardState { return g.hard }

// Leader returns the leader, or zero.
func (g *Group) Leader() rangedesc.ReplicaID { return g.leader }

func (g *Group) isLeader() bool { return g.leader == g.self.ReplicaID }

// Leading reports whether this replica leads and has applied an entry of its own
// term. Until then it may lack writes that were acknowledged, and Raft would
// silently drop a conf change.
func (g *Group) Leading() bool { return g.isLeader() && g.applied.Term == g.hard.Term }

// Streaming reports whether this is a follower whose leader has more on the way.
func (g *Group) Streaming() bool {
	return g.leader != 0 && !g.isLeader() && g.hard.Commit < g.last && g.handOver.invitation == nil && g.sleep.silent == 0
}

// Campaign starts an election at once.
func (g *Group) Campaign() {
	g.Wake()
	_ = g.node.Campaign() // It cannot fail.
}

// Propose appends data, or cc if that is not nil, and returns its place. The
// group must be drained. It returns false if the entry was not appended.
func (g *Group) Propose(data []byte, cc *raftpb.ConfChangeV2) (wire.EntryID, bool) {
	if !g.Leading() || g.HandingOver() {
		return wire.EntryID{}, false
	}
	g.Wake()
	var err error
	if cc != nil {
		err = g.node.ProposeConfChange(cc)
	} else {
		err = g.node.Propose(data)
	}
	if err != nil {
		return wire.EntryID{}, false
	}
	g.last++
	return wire.EntryID{Index: g.last, Term: g.hard.Term}, true
}

// Announce has the followers told at once when the log up to its present end
// commits. Otherwise they hear of it with the next append or heartbeat.
func (g *Group) Announce() { g.announce = g.last }

// Output is what one Drain asks of the store.
type Output struct {
	// Journaled and Batched say that the host's journal, or its batch, must be synced.
	Journaled, Batched bool
	// Durable goes to Deliver once all that the group has written is synced.
	Durable []*raftpb.Message
	// Committed is to be applied, and then passed to Applied.
	Committed []*raftpb.Entry
	// Moved says that the term or the leader has changed.
	Moved bool
}

// Drain does the next piece of what Raft has to do: it sends messages, adds
// writes to the host's batch, and returns the rest. It returns false if there
// was nothing.
func (g *Group) Drain() (out Output, ok bool) {
	if !g.node.HasReady() {
		g.stepped = false
		if g.advanceHandOver(); !g.node.HasReady() {
			return out, false
		}
	}
	rd := g.node.Ready()
	term, leader, commit := g.hard.Term, g.leader, g.hard.Commit
	if rd.SoftState != nil {
		g.leader = rangedesc.ReplicaID(rd.Lead)
	}
	if rd.HardState != nil {
		g.hard.Term, g.hard.Vote, g.hard.Commit = rd.GetTerm(), rd.GetVote(), rd.GetCommit()
	}
	if out.Moved = term != g.hard.Term || leader != g.leader; out.Moved {
		g.leaderMoved()
	}
	if out.Committed = rd.CommittedEntries; rd.MustSync {
		// A commit index alone can be learned again. But the one that covers a conf change
		// must be durable along with the next, or a restart could fall two behind.
		out.Batched = g.log.Save(g.host, g.hard, rd.Entries)
		out.Journaled, g.last = !out.Batched, g.log.Last()
	}
	for _, m := range rd.Messages {
		switch m.GetType() {
		case raftpb.MsgStorageAppend:
			out.Durable = m.GetResponses()
		case raftpb.MsgStorageApply:
		case raftpb.MsgApp:
			// An append that only tells of a commit would double the messages of a write.
			// An empty one from before the log's end is how Raft recovers a window of lost appends.
			if len(m.GetEntries()) > 0 || m.GetIndex() < g.last || g.hard.Commit == commit || g.announce > commit {
				g.send(m)
			}
		default:
			g.send(m)
		}
	}
	return out, true
}

func (g *Group) leaderMoved() {
	g.handOver.to, g.floor = 0, 0
	for i := range g.peers {
		g.peers[i].silent, g.peers[i].filled = 0, false
	}
}

// Deliver releases the messages that waited for a sync.
func (g *Group) Deliver(durable []*raftpb.Message) {
	for _, m := range durable {
		if m.GetTo() == uint64(g.self.ReplicaID) {
			_ = g.node.Step(m) // Our own vote or append no longer counts if we were removed.
		} else {
			g.send(m)
		}
	}
}

// Applied reports that entries have been applied.
func (g *Group) Applied(entries []*raftpb.Entry) {
	last := entries[len(entries)-1]
	g.applied = wire.EntryID{Index: last.GetIndex(), Term: last.GetTerm()}
	_ = g.node.Step(&raftpb.Message{ // It cannot fail.
		Type: raftpb.MsgStorageApplyResp.Enum(), From: new(raft.LocalApplyThread), Entries: entries,
	})
}

// Reconfigure reports that the conf change at has been applied, leaving next.
func (g *Group) Reconfigure(next rangedesc.Descriptor, at wire.EntryID) {
	for _, cc := range g.desc.ConfChanges(next) {
		g.node.ApplyConfChange(cc)
	}
	g.conf = at
	g.setDesc(next)
}

func (g *Group) setDesc(desc rangedesc.Descriptor) {
	peers := make([]peer, 0, len(desc.Replicas))
	for _, r := range desc.Replicas {
		if r.ReplicaID == g.self.ReplicaID {
			g.self = r
			continue
		}
		var p peer
		if old := g.peer(r.ReplicaID); old != nil {
			p = *old
		}
		p.Replica, p.demoted = r, p.demoted || r.Type != rangedesc.Learner
		peers = append(peers, p)
	}
	g.desc, g.peers = desc, peers
}

func (g *Group) peer(id rangedesc.ReplicaID) *peer {
	for i := range g.peers {
		if g.peers[i].ReplicaID == id {
			return &g.peers[i]
		}
	}
	return nil
}

// followers visits the other replicas, with what the leader knows of each.
func (g *Group) followers(visit func(*peer, tracker.Progress)) {
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		if p := g.peer(rangedesc.ReplicaID(id)); p != nil {
			visit(p, pr)
		}
	})
}

// Followers visits each follower with its match index and its count of answers.
func (g *Group) Followers(visit func(id rangedesc.ReplicaID, match, answers uint64)) {
	g.followers(func(p *peer, pr tracker.Progress) { visit(p.ReplicaID, pr.Match, p.answers) })
}
