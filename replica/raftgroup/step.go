package raftgroup

import (
	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
)

// Step gives the driver a message that has passed Validate and has no Proof. The
// driver keeps pointers into it. It reports whether there is now anything to Drain.
// An error means that the message was dropped, as it would have broken Raft.
func (d *Driver) Step(m *Message) (work bool, err error) {
	if d.stopped != nil {
		return false, nil
	}
	defer d.haltOnPanic()
	switch {
	case d.state.Desc.Removed(m.From.ReplicaID):
		d.tellRemoved(m.From)
	case m.Probe != 0:
		work = d.stepProbe(m)
	default:
		work, err = true, d.stepRaft(m)
	}
	if work && d.Leading() {
		d.replica.Progressed()
	}
	return work, err
}

func (d *Driver) stepRaft(m *Message) error {
	t := m.kind()
	// An earlier append may have shortened the log, or a vote made this replica the
	// leader. The checks of all but appends and a leader's answers depend on those.
	if d.stepped && t != raftpb.MsgApp && (!isAnswer(t) || !d.isLeader()) {
		d.Drain()
	}
	if err := d.check(m); err != nil || d.stopped != nil {
		return err
	}
	from := d.meet(m.From)
	d.hear(m)
	switch {
	case m.Term < d.hard.Term:
	case isAnswer(t):
		from.answers++
		from.hear(m)
		from.filled = from.filled || t == raftpb.MsgAppResp && !m.Reject
	case t == raftpb.MsgTimeoutNow:
		d.handOver.invitation = m
		return nil
	case t == raftpb.MsgPreVoteResp && !m.Reject && d.election.yielded:
		return nil
	case !isVote(t):
		d.floor = max(d.floor, m.Floor) // The leader lowers it again once it has truncated, maybe before our tick.
	}
	if m.Conf != nil && isVote(t) {
		d.takeHint(*m.Conf)
	}
	d.step(m.toRaft())
	return nil
}

func (d *Driver) step(m *raftpb.Message) {
	d.stepped = true
	_ = d.raft().Step(m) // It refuses only answers from outside the configuration.
}

// check refuses what would break Raft in the state that it is in.
func (d *Driver) check(m *Message) error {
	switch t := m.kind(); {
	case m.Term < d.hard.Term:
	case t == raftpb.MsgHeartbeat && m.Commit > d.last:
		return errors.Newf("it commits %d, past the log's end at %d", m.Commit, d.last)
	case m.Term > d.hard.Term || !d.isLeader():
	case t == raftpb.MsgAppResp && m.Index > d.last:
		return errors.Newf("it acknowledges %d, past the log's end at %d", m.Index, d.last)
	}
	return nil
}

// takeHint commits the sender's last applied transaction, if the log holds it.
// Otherwise, when a leader dies in mid-change, the survivors can disagree on
// who the voters are and refuse each other for ever.
func (d *Driver) takeHint(conf EntryID) {
	if conf.Index > d.hard.Commit && !d.isLeader() && d.holds(conf) {
		// With no sender, the heartbeat's answer goes nowhere.
		d.step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), Term: new(d.hard.Term), Commit: &conf.Index})
	}
}

// Follow has the replica take leader for that of term, as a heartbeat would. With
// announce, it also tells the leader how far its log is known to match.
func (d *Driver) Follow(leader rangedesc.Replica, term uint64, announce bool) {
	if d.stopped != nil {
		return
	}
	defer d.haltOnPanic()
	m := &Message{From: leader, To: d.self, Type: int32(raftpb.MsgHeartbeat), Term: term}
	if announce {
		m.Type = int32(raftpb.MsgApp) // Raft answers an append below its commit index with that index.
	}
	_ = d.stepRaft(m) // It commits nothing, so it passes the check.
}
