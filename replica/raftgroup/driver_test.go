package raftgroup

import (
	"slices"
	"testing"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// answer is a probe's answer from a replica in term own, to a leader in term asked.
func (f *fixture) answer(id rangedesc.ReplicaID, probe, asked, own uint64) {
	f.deliver(id, Message{Probe: probe, Answer: true, LogTerm: asked, Term: own})
}

func TestProbeNeedsAQuorumInTheLeadersOwnTerm(t *testing.T) {
	f := newLeader(t, voters(5))
	earlier, probe, term := f.probe(), f.probe(), f.hard.Term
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
		if f.answer(c.from, c.probe, c.asked, c.own); f.answered(probe) {
			t.Fatalf("%s made a quorum", c.name)
		}
	}
	if f.answer(4, probe, term, term); !f.answered(probe) {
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
		probe := f.probe()
		for _, id := range c.from {
			f.answer(id, probe, f.hard.Term, f.hard.Term)
		}
		if got := f.answered(probe); got != c.want {
			t.Errorf("with answers from %v, confirmed is %v", c.from, got)
		}
	}
}

func TestFollowerAnswersAProbeWithItsLaterTerm(t *testing.T) {
	f := newFollower(t, voters(3))
	old := f.hard.Term
	f.receive(3, raftpb.MsgHeartbeat, Message{Term: old + 1})
	f.settle()
	f.sent = nil
	f.deliver(2, Message{Probe: 7, Term: old})
	if len(f.sent) != 1 || f.sent[0].Term != old+1 || f.sent[0].LogTerm != old || f.sent[0].Probe != 7 {
		t.Errorf("it answered %+v", f.sent)
	}
}

func TestFollowerDoesNotSleepUnderAnOldIncarnation(t *testing.T) {
	f := newFollower(t, voters(3))
	sleepsUnder := func(incarnation uint64) bool {
		f.receive(2, raftpb.MsgHeartbeat, Message{Term: f.hard.Term, Commit: f.last, Sleep: incarnation})
		f.settle()
		f.Tick(Load{})
		return f.Asleep()
	}
	if !sleepsUnder(1) {
		t.Fatal("it did not sleep under a live leader")
	}
	f.restarts++
	if !f.PeerChanged(2) || f.Asleep() {
		t.Error("it slept through its leader's restart")
	}
	if sleepsUnder(1) {
		t.Error("a heartbeat from before the restart put it to sleep")
	}
}

func (f *fixture) appendsTo(id rangedesc.ReplicaID) bool {
	return slices.ContainsFunc(f.sent, func(m Message) bool {
		return m.To.ReplicaID == id && m.Type == int32(raftpb.MsgApp)
	})
}

func TestCommitAloneSendsNoAppend(t *testing.T) {
	f := newLeader(t, voters(3))
	at, _ := f.Propose([]byte("x"))
	f.settle()
	f.sent = nil
	f.receive(2, raftpb.MsgAppResp, Message{Term: at.Term, Index: at.Index})
	if f.settle(); f.Hard().Commit != at.Index || len(f.sent) > 0 {
		t.Errorf("it committed %d of %d, and sent %+v", f.Hard().Commit, at.Index, f.sent)
	}
}

// On a busy leader, the commit index can move in every round.
func TestFollowerThatLostAWindowOfAppendsIsAskedAgain(t *testing.T) {
	f := newLeader(t, voters(3))
	for range 300 { // More than may be in flight.
		f.Propose([]byte("x"))
		f.settle()
		f.receive(2, raftpb.MsgAppResp, Message{Term: f.hard.Term, Index: f.last - 1})
		f.settle()
	}
	f.sent = nil
	f.receive(2, raftpb.MsgAppResp, Message{Term: f.hard.Term, Index: f.last})
	f.receive(3, raftpb.MsgHeartbeatResp, Message{Term: f.hard.Term})
	if f.settle(); !f.appendsTo(3) {
		t.Error("it sent nothing that the follower could refuse")
	}
}

func TestLeaderThatHaltsTellsAFollowerWhoseAnswerIsLate(t *testing.T) {
	leader, follower := newLeader(t, voters(3)), newFollower(t, voters(3))
	at, _ := leader.Propose([]byte("x"))
	leader.settle()
	leader.receive(2, raftpb.MsgAppResp, Message{Term: at.Term, Index: at.Index})
	leader.settle()
	leader.env = quietHalt{leader}
	leader.Halt(errors.New("too old"))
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
	at, _ := f.Propose([]byte("x"))
	f.settle()
	f.receive(2, raftpb.MsgAppResp, Message{Term: at.Term, Index: at.Index})
	f.settle()
	f.sent = nil
	f.startHandOver(2)
	if f.settle(); len(f.sent) != 2 || f.sent[0].Commit != at.Index || f.sent[1].Type != int32(raftpb.MsgTimeoutNow) {
		t.Errorf("it sent %+v", f.sent)
	}
}

func TestReplicaOnItsWayOutIsSentNothing(t *testing.T) {
	f := newLeader(t, []rangedesc.ReplicaType{rangedesc.Voter, rangedesc.Voter, rangedesc.VoterDemotingToLearner, rangedesc.VoterIncoming})
	f.reconfigure(f.state.Desc.Leave())
	f.settle()
	f.sent = nil
	f.Propose([]byte("x"))
	if f.settle(); f.appendsTo(3) || !f.appendsTo(2) || !f.appendsTo(4) {
		t.Errorf("it sent %+v", f.sent)
	}
}

func TestLeaderSleepsSoonerAfterAChangeThanAfterAWrite(t *testing.T) {
	for change, want := range map[bool]int{false: idleTicks, true: 1} {
		f := newLeader(t, voters(3))
		if change {
			f.reconfigure(f.state.Desc)
		}
		if f.Tick(Load{Busy: true}); f.Asleep() {
			t.Fatal("it slept while it was busy")
		}
		ticks := 0
		for ; !f.Asleep(); ticks++ {
			f.tickIdle()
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
			f.tickIdle()
		}
		return len(slices.DeleteFunc(f.sent, func(m Message) bool { return m.Sleep == 0 }))
	}
	first := heartbeatsUntilAsleep()
	f.answer(2, f.probe(), f.hard.Term, f.hard.Term)
	afterRead := heartbeatsUntilAsleep()
	f.Wake()
	if afterWake := heartbeatsUntilAsleep(); first != 2 || afterRead != 0 || afterWake != 2 {
		t.Errorf("it sent %d, %d after a read, and %d after it woke", first, afterRead, afterWake)
	}
}

type quietHalt struct{ *fixture }

func (quietHalt) Halted(error) {}

func (f *fixture) sentAny(kind raftpb.MessageType) bool {
	return slices.ContainsFunc(f.sent, func(m Message) bool { return m.Probe == 0 && m.kind() == kind })
}

func TestReadIsLostWithItsTerm(t *testing.T) {
	f := newLeader(t, voters(3))
	read, _ := f.StartRead()
	f.answer(2, f.probes, f.hard.Term, f.hard.Term)
	confirmed := f.Confirmed(read)
	f.receive(2, raftpb.MsgHeartbeat, Message{Term: f.hard.Term + 1})
	if _, started := f.StartRead(); !confirmed || started || f.Confirmed(read) || !f.Lost(read) {
		t.Errorf("confirmed: %v, and then %v; started on a follower: %v", confirmed, f.Confirmed(read), started)
	}
}

func TestReplicaWaitsForEntriesThatAreNotAtHand(t *testing.T) {
	f := newFollower(t, voters(3))
	f.receive(2, raftpb.MsgApp, Message{Term: 6, Index: 10, LogTerm: 5, Entries: []Entry{{Term: 6}}})
	f.settle()
	f.stored.unloaded = true
	f.receive(2, raftpb.MsgHeartbeat, Message{Term: 6, Commit: 11})
	f.Campaign()
	for range 3 * electionTicks { // Raft would panic if it started an election.
		f.Tick(Load{})
		f.settle()
	}
	f.receive(3, raftpb.MsgPreVote, Message{Term: 7, Index: 11, LogTerm: 6})
	if f.settle(); f.applied.Index != 10 || f.sentAny(raftpb.MsgPreVote) || !f.sentAny(raftpb.MsgPreVoteResp) {
		t.Fatalf("it applied up to %d, and sent %+v", f.applied.Index, f.sent)
	}
	f.stored.unloaded = false
	f.Loaded()
	if f.settle(); f.applied.Index != 11 || !f.sentAny(raftpb.MsgPreVote) {
		t.Errorf("once they were loaded, it applied up to %d, and sent %+v", f.applied.Index, f.sent)
	}
}

func TestGroupStaysAwakeWithNoIncarnations(t *testing.T) {
	f := newLeader(t, voters(3))
	f.restarts-- // To an incarnation of zero.
	for range 2 * idleTicks {
		if f.tickIdle(); f.Asleep() {
			t.Fatal("it slept, and nothing would wake its followers if it died")
		}
	}
}

// A leader that takes a replica for dead goes to sleep without it, and says that nothing is committed
// there. If the replica slept on that, and was then removed, nothing would ever drop it.
func TestUninitialisedReplicaDoesNotSleep(t *testing.T) {
	f := newFollower(t, voters(3))
	leader, self := f.state.Desc.Replicas[1], f.self
	empty := Checkpoint{State: replica.State{Desc: rangedesc.Descriptor{RangeID: 1}}}
	f.Driver = NewDriver(DriverConfig{Env: f, Log: &sliceLog{}, Self: self, Applied: empty})
	if _, err := f.Step(&Message{Range: 1, From: leader, To: self, Type: int32(raftpb.MsgHeartbeat), Term: 6, Sleep: 1}); err != nil {
		t.Fatal(err)
	}
	for range 3 {
		f.Tick(Load{})
	}
	if f.Asleep() {
		t.Error("it sleeps")
	}
}

func TestLeaderThatHearsNoQuorumStepsDownRatherThanSleep(t *testing.T) {
	f := newLeader(t, voters(3))
	for i := 0; i <= 2*electionTicks && !f.Asleep(); i++ {
		f.Tick(Load{})
		f.settle()
	}
	if f.Leading() {
		t.Errorf("it still leads, and asleep is %v", f.Asleep())
	}
}
