package raftgroup

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// What a follower may say of itself.
var (
	well    = Message{Applied: 11}
	lagging = Message{Applied: 11, Lag: paceAfter}
	stuck   = Message{Applied: 11, Lag: time.Minute, Stuck: true}
)

// hearFrom has the followers answer a heartbeat, from replica 2 on.
func (f *fixture) hearFrom(answers ...Message) {
	for i, m := range answers {
		m.Term = f.hard.Term
		f.receive(rangedesc.ReplicaID(i+2), raftpb.MsgHeartbeatResp, m)
	}
	f.Drain()
}

// commitUnapplied commits a command that the followers named have, and does not apply it.
func (f *fixture) commitUnapplied(holders ...rangedesc.ReplicaID) {
	at, _ := f.Propose([]byte("x"))
	f.Drain()
	for _, id := range holders {
		f.receive(id, raftpb.MsgAppResp, Message{Term: at.Term, Index: at.Index})
	}
	f.Drain()
}

func TestBacklogKnowsHowLongTheNextEntryHasWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b backlog
		for second, c := range []struct {
			done, commit uint64
			want         time.Duration
		}{
			{5, 5, 0}, {5, 7, 0}, {5, 9, time.Second}, {6, 9, 2 * time.Second}, {7, 9, 2 * time.Second}, {9, 9, 0},
		} {
			b.note(c.done, c.commit)
			if got := b.age(c.done); got != c.want {
				t.Errorf("at second %d the age is %v, want %v", second, got, c.want)
			}
			time.Sleep(time.Second)
		}
		if len(b.marks) > 0 {
			t.Errorf("with nothing waiting it keeps %v", b.marks)
		}
	})
}

func TestFullBacklogOverstatesAges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const last = maxMarks + 10
		var b backlog
		for i := range uint64(last) {
			time.Sleep(time.Second)
			b.note(0, i+1)
		}
		if got := b.age(last - 1); len(b.marks) != maxMarks || got != 10*time.Second {
			t.Errorf("it has %d marks, and the last entry's age is %v", len(b.marks), got)
		}
	})
}

func TestFollowerThatLacksAnEntryFallsBehindAndMustThenProveItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newLeader(t, voters(3))
		want := func(health replica.Health) {
			t.Helper()
			follower := f.Progress().Followers[3]
			if got := f.judge(f.peer(3).Replica, follower); got != health {
				t.Errorf("%+v is %v, want %v", follower, got, health)
			}
		}
		f.commitUnapplied(2)
		f.settle()
		f.hearFrom(well, well)
		f.Tick(Load{})
		want(replica.CaughtUp)
		time.Sleep(replica.BehindAfter)
		f.Tick(Load{})
		want(replica.Behind)
		f.receive(3, raftpb.MsgAppResp, Message{Term: f.hard.Term, Index: f.last, Applied: f.last - 1})
		want(replica.Unproven)
		f.hearFrom(well, Message{Applied: f.last})
		want(replica.CaughtUp)
	})
}

func TestLeaderIsThrottledOnlyForAFollowerThatItsQuorumNeeds(t *testing.T) {
	for name, c := range map[string]struct {
		answers []Message
		want    bool
	}{
		"both are well":              {[]Message{well, well}, false},
		"one lags":                   {[]Message{lagging, well}, false},
		"both lag":                   {[]Message{lagging, lagging}, true},
		"one lags and one is silent": {[]Message{lagging}, true},
		"one lags and one is stuck":  {[]Message{lagging, stuck}, true},
		"both are stuck":             {[]Message{stuck, stuck}, false},
	} {
		f := newLeader(t, voters(3))
		for range electionTicks + 1 {
			f.Tick(Load{Busy: true})
			f.hearFrom(c.answers...)
		}
		if got := f.Throttled(); got != c.want {
			t.Errorf("when %s, throttled is %v", name, got)
		}
	}
}

func TestThrottledLeaderAddsAnEntryForEachTwoThatAreApplied(t *testing.T) {
	f := newLeader(t, voters(3))
	f.hearFrom(Message{Applied: 1, Lag: paceAfter}, Message{Applied: 1, Lag: paceAfter})
	f.hearFrom(Message{Applied: 7, Lag: paceAfter})
	added := 0
	for ; added < 10 && !f.Throttled(); added++ {
		f.Propose([]byte("x"))
	}
	if added != 3 {
		t.Errorf("it added %d entries for 6", added)
	}
}

// The leader never applies its last entry, so it is behind from the 21st tick.
func TestAilingLeaderHandsOverToAFollowerThatIsWell(t *testing.T) {
	for name, c := range map[string]struct {
		stuck   bool
		answers []Message
		heir    rangedesc.ReplicaID
		ticks   int
	}{
		"stuck":           {true, []Message{lagging, well}, 3, 1},
		"behind":          {false, []Message{well, stuck}, 2, 20 + electionTicks},
		"with no fit one": {true, []Message{lagging, stuck}, 0, mostTicks},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newLeader(t, voters(3))
				f.commitUnapplied(2, 3)
				f.hearFrom(c.answers...)
				ticks := 0
				for ; ticks < mostTicks && !f.HandingOver(); ticks++ {
					time.Sleep(Tick)
					f.Tick(Load{Stuck: c.stuck})
					f.hearFrom(c.answers...)
				}
				invited := f.sentAny(raftpb.MsgTimeoutNow)
				if f.handOver.to != c.heir || ticks != c.ticks || invited != (c.heir != 0) {
					t.Errorf("after %d ticks its heir is %v; invited: %v", ticks, f.handOver.to, invited)
				}
			})
		})
	}
}

// An operation may ask for one hand-over after another, so that the leader never starts its own.
func TestStuckLeaderLeavesDuringAHandOverThatWasAskedFor(t *testing.T) {
	for name, answers := range map[string][]Message{"to a fit replica": {well, lagging}, "to an unfit one": {stuck, well}} {
		t.Run(name, func(t *testing.T) {
			f := newLeader(t, voters(3))
			f.commitUnapplied(2, 3)
			f.hearFrom(answers...)
			f.startHandOver(2)
			f.Tick(Load{Stuck: true})
			f.hearFrom(answers...)
			i := slices.IndexFunc(f.sent, func(m Message) bool { return m.kind() == raftpb.MsgTimeoutNow })
			if i < 0 || answers[f.sent[i].To.ReplicaID-2].Lag > 0 {
				t.Errorf("it sent %+v", f.sent)
			}
		})
	}
}

func TestLargeEntriesWaitUntilAProbeHasFoundTheEndOfTheLog(t *testing.T) {
	for size, inProbe := range map[int]int{64<<10 - 1: 1, 64 << 10: 0} {
		f := newLeader(t, voters(3))
		entriesTo := func(id rangedesc.ReplicaID) (n int) {
			for _, m := range f.sent {
				if m.To.ReplicaID == id {
					n += len(m.Entries)
				}
			}
			return n
		}
		f.node.ReportUnreachable(2) // Raft goes back to probing it.
		f.sent = nil
		f.Propose(make([]byte, size))
		f.settle()
		if !f.appendsTo(2) || entriesTo(2) != inProbe || entriesTo(3) != 1 {
			t.Errorf("of %d bytes, the probe had %d entries and the other append %d", size, entriesTo(2), entriesTo(3))
		}
		f.receive(2, raftpb.MsgAppResp, Message{Term: f.hard.Term, Index: f.last - 1 + uint64(inProbe)})
		f.settle()
		if entriesTo(2) != 1 {
			t.Errorf("the entry of %d bytes was sent %d times", size, entriesTo(2))
		}
	}
}
