package raftgroup

import (
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
)

// mostTicks is longer than any wait for an election or a hand-over.
const mostTicks = 10 * electionTicks

// ticksUntil ticks until done is true, or mostTicks times.
func (f *fixture) ticksUntil(load Load, done func() bool) (ticks int) {
	for ; ticks < mostTicks && !done(); ticks++ {
		f.Tick(load)
		f.settle()
	}
	return ticks
}

// ticksUntilElection draws the shortest timeout, and waits for the next election.
func (f *fixture) ticksUntilElection(load Load) int {
	f.sent = nil
	f.election.timeout = electionTicks
	return f.ticksUntil(load, func() bool { return f.sentAny(raftpb.MsgPreVote) })
}

func TestFailedElectionsBackOffUntilALeaderIsHeard(t *testing.T) {
	f := newFollower(t, voters(3))
	var waits []int
	for range 7 {
		waits = append(waits, f.ticksUntilElection(Load{}))
	}
	f.receive(2, raftpb.MsgHeartbeat, Message{Term: f.hard.Term})
	f.settle()
	waits = append(waits, f.ticksUntilElection(Load{}))
	if want := []int{10, 10, 20, 20, 30, 30, 30, 10}; !slices.Equal(waits, want) {
		t.Errorf("it waited %v ticks, want %v", waits, want)
	}
}

func TestStuckReplicaLetsOthersStandFirst(t *testing.T) {
	f := newFollower(t, voters(3))
	if got := f.ticksUntilElection(Load{Stuck: true}); got != 2*electionTicks {
		t.Errorf("it waited %d ticks", got)
	}
}

func TestElectionWaitsUntilTheOwnerHasRoomForIt(t *testing.T) {
	f := newFollower(t, voters(3))
	if got := f.ticksUntilElection(Load{NoElection: true}); got != mostTicks || f.Electing() {
		t.Fatalf("it stood after %d ticks", got)
	}
	if got := f.ticksUntilElection(Load{}); got != 1 || !f.Electing() {
		t.Fatalf("given room, it stood after %d ticks; electing: %v", got, f.Electing())
	}
	if got := f.ticksUntil(Load{NoElection: true}, func() bool { return !f.Electing() }); got != electionTicks {
		t.Errorf("its failed election took up room for %d ticks", got)
	}
}

func TestRepeatVoteTellsOnlyTheCandidateThatHasIt(t *testing.T) {
	f := newFollower(t, voters(3))
	f.RepeatVote()
	if len(f.sent) > 0 {
		t.Fatalf("before it had voted, it sent %+v", f.sent)
	}
	f.receive(3, raftpb.MsgVote, Message{Term: 6, Index: 10, LogTerm: 5})
	f.settle()
	f.sent = nil
	f.RepeatVote()
	if len(f.sent) != 1 {
		t.Fatalf("it sent %+v", f.sent)
	}
	if m := f.sent[0]; m.kind() != raftpb.MsgVoteResp || m.Reject || m.To.ReplicaID != 3 || m.Term != 6 {
		t.Errorf("it sent %+v", m)
	}
}

func TestOnlyAPreVoteIsGrantedBeforeASync(t *testing.T) {
	f := newFollower(t, voters(3))
	f.stored.stalled = true
	for _, kind := range []raftpb.MessageType{raftpb.MsgPreVote, raftpb.MsgVote} {
		f.receive(3, kind, Message{Term: 6, Index: 10, LogTerm: 5})
		f.settle()
	}
	if len(f.sent) != 1 || f.sent[0].kind() != raftpb.MsgPreVoteResp || f.sent[0].Reject {
		t.Errorf("it sent %+v", f.sent)
	}
}

func TestReplicaWithNoLiveQuorumSleepsUntilItHasOne(t *testing.T) {
	f := newFollower(t, voters(5))
	f.down = []rangedesc.StoreID{2, 3, 4, 5}
	f.ticksUntil(Load{}, f.Asleep)
	if !f.Asleep() || !f.sentAny(raftpb.MsgPreVote) {
		t.Fatalf("asleep: %v; it first tried an election: %v", f.Asleep(), f.sentAny(raftpb.MsgPreVote))
	}
	f.down = f.down[1:]
	if f.PeerChanged(2) || !f.Asleep() {
		t.Fatal("it woke for two of five")
	}
	f.down = f.down[1:]
	if !f.PeerChanged(3) || f.Asleep() {
		t.Fatal("it slept on with three of five")
	}
	if got := f.ticksUntilElection(Load{}); got > electionTicks {
		t.Errorf("it then stood after %d ticks", got)
	}
	if got := f.ticksUntil(Load{}, f.Asleep); got != mostTicks {
		t.Errorf("it slept after %d ticks, with a live quorum and no leader", got)
	}
}

func TestReplicaWithNoLiveQuorumStaysAwakeWhileItIsBusy(t *testing.T) {
	f := newFollower(t, voters(3))
	f.down = []rangedesc.StoreID{2, 3}
	if got := f.ticksUntil(Load{Busy: true}, f.Asleep); got != mostTicks {
		t.Errorf("it slept after %d ticks", got)
	}
}

func TestRivalWithTheHigherIDGivesWay(t *testing.T) {
	for rival, stands := range map[rangedesc.ReplicaID]bool{1: false, 3: true} {
		f := newFollower(t, voters(3))
		f.Driver = NewDriver(DriverConfig{Env: f, Log: f.stored, Self: f.state.Desc.Replicas[1], Applied: Checkpoint{State: f.state, Last: f.applied}})
		next := f.hard.Term + 1
		f.Campaign()
		f.settle()
		f.receive(rival, raftpb.MsgPreVote, Message{Term: next, Index: f.last, LogTerm: f.hard.Term})
		f.receive(rival, raftpb.MsgPreVoteResp, Message{Term: next})
		f.settle()
		if f.sentAny(raftpb.MsgVote) != stands {
			t.Errorf("beside replica %d, replica 2 sent %+v", rival, f.sent)
		}

		f.Campaign()
		f.settle()
		f.receive(rival, raftpb.MsgPreVoteResp, Message{Term: f.hard.Term + 1})
		f.settle()
		if !f.sentAny(raftpb.MsgVote) {
			t.Errorf("it gave way to replica %d in its next election too", rival)
		}
	}
}
