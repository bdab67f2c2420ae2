package group

import (
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// answer is a probe's answer from a replica in term own, to a leader in term asked.
func (f *fixture) answer(id rangedesc.ReplicaID, probe, asked, own uint64) {
	f.StepProbe(f.from(id, wire.RaftMessage{Probe: probe, Answer: true, LogTerm: asked, Term: own}))
}

func TestProbeNeedsAQuorumInTheLeadersOwnTerm(t *testing.T) {
	f := newLeader(t, voters(5))
	earlier, probe, term := f.Probe(), f.Probe(), f.Term()
	f.answer(2, probe, term, term)
	for _, c := range []struct {
		name              string
		from              rangedesc.ReplicaID
		probe, asked, own uint64
	}{
		{"the same voter again", 2, probe, term, term},
		{"an answer to an earlier probe", 3, earlier, term, term},
		{"an answer to a probe not yet sent", 3, probe + 1, term, term},
		{"an answer to a probe of an earlier term", 3, probe, term - 1, term},
		{"a voter in a later term", 3, probe, term, term + 1},
	} {
		if f.answer(c.from, c.probe, c.asked, c.own); f.Confirmed(probe) {
			t.Fatalf("%s made a quorum", c.name)
		}
	}
	if f.answer(4, probe, term, term); !f.Confirmed(probe) {
		t.Error("three of five did not confirm it")
	}
}

func TestProbeNeedsBothHalvesOfAJointConfiguration(t *testing.T) {
	const leaving, coming = rangedesc.VoterDemotingToLearner, rangedesc.VoterIncoming
	f := newLeader(t, []rangedesc.ReplicaType{rangedesc.Voter, leaving, leaving, coming, coming, rangedesc.NonVoter})
	for _, c := range []struct {
		from []rangedesc.ReplicaID
		want bool
	}{
		{[]rangedesc.ReplicaID{2, 3, 6}, false},
		{[]rangedesc.ReplicaID{4, 5, 6}, false},
		{[]rangedesc.ReplicaID{2, 4}, true},
	} {
		probe := f.Probe()
		for _, id := range c.from {
			f.answer(id, probe, f.Term(), f.Term())
		}
		if got := f.Confirmed(probe); got != c.want {
			t.Errorf("with answers from %v, confirmed is %v", c.from, got)
		}
	}
}

func TestFollowerAnswersAProbeWithItsLaterTerm(t *testing.T) {
	f := newFollower(t, voters(3))
	old := f.Term()
	f.receive(3, raftpb.MsgHeartbeat, wire.RaftMessage{Term: old + 1})
	f.settle()
	f.sent = nil
	f.StepProbe(f.from(2, wire.RaftMessage{Probe: 7, Term: old}))
	if len(f.sent) != 1 || f.sent[0].Term != old+1 || f.sent[0].LogTerm != old || f.sent[0].Probe != 7 {
		t.Errorf("it answered %+v", f.sent)
	}
}

func TestFollowerDoesNotSleepUnderAnOldIncarnation(t *testing.T) {
	f := newFollower(t, voters(3))
	sleepsUnder := func(incarnation uint64) bool {
		f.receive(2, raftpb.MsgHeartbeat, wire.RaftMessage{Term: f.Term(), Commit: f.last, Sleep: incarnation})
		f.settle()
		f.Tick(Load{}, DefaultRetention())
		return f.Asleep()
	}
	if !sleepsUnder(1) {
		t.Fatal("it did not sleep under a live leader")
	}
	f.incarnation = 2
	if !f.PeerChanged(2) || f.Asleep() {
		t.Error("it slept through its leader's restart")
	}
	if sleepsUnder(1) {
		t.Error("a heartbeat from before the restart put it to sleep")
	}
}

func (f *fixture) appendsTo(id rangedesc.ReplicaID) bool {
	return slices.ContainsFunc(f.sent, func(m wire.RaftMessage) bool {
		return m.To.ReplicaID == id && m.Type == int32(raftpb.MsgApp)
	})
}

func TestCommitAloneSendsNoAppend(t *testing.T) {
	f := newLeader(t, voters(3))
	at, _ := f.Propose([]byte("x"), nil)
	f.settle()
	f.sent = nil
	f.receive(2, raftpb.MsgAppResp, wire.RaftMessage{Term: at.Term, Index: at.Index})
	if f.settle(); f.Hard().Commit != at.Index || len(f.sent) > 0 {
		t.Errorf("it committed %d of %d, and sent %+v", f.Hard().Commit, at.Index, f.sent)
	}
}

// On a busy leader, the commit index can move in every round.
func TestFollowerThatLostAWindowOfAppendsIsAskedAgain(t *testing.T) {
	f := newLeader(t, voters(3))
	for range 300 { // More than may be in flight.
		f.Propose([]byte("x"), nil)
		f.settle()
		f.receive(2, raftpb.MsgAppResp, wire.RaftMessage{Term: f.Term(), Index: f.last - 1})
		f.settle()
	}
	f.sent = nil
	f.receive(2, raftpb.MsgAppResp, wire.RaftMessage{Term: f.Term(), Index: f.last})
	f.receive(3, raftpb.MsgHeartbeatResp, wire.RaftMessage{Term: f.Term()})
	if f.settle(); !f.appendsTo(3) {
		t.Error("it sent nothing that the follower could refuse")
	}
}

func TestFarewellTellsAFollowerWhoseAnswerIsLate(t *testing.T) {
	leader, follower := newLeader(t, voters(3)), newFollower(t, voters(3))
	at, _ := leader.Propose([]byte("x"), nil)
	leader.settle()
	leader.receive(2, raftpb.MsgAppResp, wire.RaftMessage{Term: at.Term, Index: at.Index})
	leader.settle()
	leader.Farewell()
	for _, m := range leader.sent {
		if m.To.ReplicaID == 3 {
			follower.receive(2, raftpb.MessageType(m.Type), m) // Every fixture is replica 1.
			follower.settle()
		}
	}
	if got := follower.Hard().Commit; got != at.Index {
		t.Errorf("the follower committed %d of %d", got, at.Index)
	}
}

func TestHeirIsToldOfTheCommitBeforeItIsInvited(t *testing.T) {
	f := newLeader(t, voters(3))
	at, _ := f.Propose([]byte("x"), nil)
	f.settle()
	f.receive(2, raftpb.MsgAppResp, wire.RaftMessage{Term: at.Term, Index: at.Index})
	f.settle()
	f.sent = nil
	f.HandOver(2)
	if f.settle(); len(f.sent) != 2 || f.sent[0].Commit != at.Index || f.sent[1].Type != int32(raftpb.MsgTimeoutNow) {
		t.Errorf("it sent %+v", f.sent)
	}
}

func TestReplicaOnItsWayOutIsSentNothing(t *testing.T) {
	f := newLeader(t, []rangedesc.ReplicaType{rangedesc.Voter, rangedesc.Voter, rangedesc.VoterDemotingToLearner, rangedesc.VoterIncoming})
	f.Reconfigure(f.desc.Leave(), wire.EntryID{Index: f.last, Term: f.Term()})
	f.settle()
	f.sent = nil
	f.Propose([]byte("x"), nil)
	if f.settle(); f.appendsTo(3) || !f.appendsTo(2) || !f.appendsTo(4) {
		t.Errorf("it sent %+v", f.sent)
	}
}

func TestLeaderSleepsSoonerAfterAChangeThanAfterAWrite(t *testing.T) {
	for change, want := range map[bool]int{false: idleTicks, true: 1} {
		f := newLeader(t, voters(3))
		if change {
			f.Reconfigure(f.desc, f.applied)
		}
		if f.Tick(Load{Busy: true}, DefaultRetention()); f.Asleep() {
			t.Fatal("it slept while it was busy")
		}
		ticks := 0
		for ; !f.Asleep(); ticks++ {
			f.Tick(Load{}, DefaultRetention())
		}
		if ticks != want {
			t.Errorf("it took %d ticks, want %d", ticks, want)
		}
	}
}

func TestReadLeavesSleepingFollowersAlone(t *testing.T) {
	f := newLeader(t, voters(3))
	heartbeatsUntilAsleep := func() (n int) {
		for f.sent = nil; !f.Asleep(); f.settle() {
			f.Tick(Load{}, DefaultRetention())
		}
		return len(slices.DeleteFunc(f.sent, func(m wire.RaftMessage) bool { return m.Sleep == 0 }))
	}
	first := heartbeatsUntilAsleep()
	f.answer(2, f.Probe(), f.Term(), f.Term())
	afterRead := heartbeatsUntilAsleep()
	f.Wake()
	if afterWake := heartbeatsUntilAsleep(); first != 2 || afterRead != 0 || afterWake != 2 {
		t.Errorf("it sent %d, %d after a read, and %d after it woke", first, afterRead, afterWake)
	}
}
