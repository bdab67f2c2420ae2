package raftgroup

import (
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
)

// message returns the buffer for outgoing messages, addressed afresh.
func (d *Driver) message(to rangedesc.Replica, t raftpb.MessageType) *Message {
	floor := max(d.floor, d.log.Truncated()) // The floor may be up for just one tick, in which nothing is sent.
	if d.out == nil {
		d.out = new(Message)
	}
	*d.out = Message{Range: d.id, From: d.self, To: to, Type: int32(t), Term: d.hard.Term, Floor: floor, Entries: d.out.Entries[:0]}
	return d.out
}

// send sends one of Raft's own messages.
func (d *Driver) send(m *raftpb.Message) {
	to := d.peer(rangedesc.ReplicaID(m.GetTo()))
	if to == nil || d.isLeader() && !to.reachable() {
		return
	}
	out := d.message(to.Replica, m.GetType())
	out.fromRaft(m)
	if isVote(m.GetType()) && d.conf.Index != 0 {
		out.Conf = &d.conf
	}
	switch t := m.GetType(); {
	case isAnswer(t):
		d.addCondition(out)
	case t == raftpb.MsgVoteResp && !out.Reject:
		d.election.restart()
	case t == raftpb.MsgPreVoteResp && !out.Reject && to.ReplicaID < d.self.ReplicaID:
		d.election.yielded = true
	case t == raftpb.MsgApp && d.repeats(to, out):
		clear(out.Entries)
		out.Entries = out.Entries[:0]
	}
	d.env.Send(out)
	clear(out.Entries) // So as not to keep their data.
}

// repeats reports whether an append is large, and one that Raft will send again with each
// heartbeat until it is answered. On a narrow link the copies would pile up. Without its
// entries it finds the end of the follower's log just as well, and they follow once.
func (d *Driver) repeats(to *peer, app *Message) (repeats bool) {
	const largeBytes = 64 << 10
	size := 0
	for i := range app.Entries {
		size += len(app.Entries[i].Data)
	}
	if size >= largeBytes {
		d.followers(func(p *peer, progress tracker.Progress) {
			repeats = repeats || p == to && progress.State == tracker.StateProbe
		})
	}
	return repeats
}

// tellCommit has a leader tell a follower the commit index. That takes an append,
// since a heartbeat commits only what the follower has acknowledged.
func (d *Driver) tellCommit(p *peer) {
	commit := d.hard.Commit
	if !d.isLeader() || p == nil || !p.reachable() || commit < d.log.Truncated() || commit > d.log.Last() {
		return
	}
	m := d.message(p.Replica, raftpb.MsgApp)
	m.Index, m.LogTerm = commit, d.log.Term(commit)
	m.Commit = commit
	d.env.Send(m)
}

// heartbeat has a leader send one now. Unless sleep is zero, it sends the followers to sleep.
func (d *Driver) heartbeat(sleep uint64) {
	d.followers(func(p *peer, progress tracker.Progress) {
		if p.reachable() {
			m := d.message(p.Replica, raftpb.MsgHeartbeat)
			m.Commit = min(progress.Match, d.hard.Commit)
			m.Sleep = sleep
			d.env.Send(m)
		}
	})
}

// tellRemoved sends a replica that the descriptor lacks the proof of it.
func (d *Driver) tellRemoved(to rangedesc.Replica) {
	d.env.Send(&Message{Range: d.id, From: d.self, To: to, Proof: &d.state.Desc})
}
