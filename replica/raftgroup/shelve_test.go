package raftgroup

import (
	"fmt"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
)

// idle ticks the driver until it sleeps, and then lets it be shelved.
func (f *fixture) idle(shelve bool) {
	f.t.Helper()
	for range 2 * idleTicks {
		f.tickIdle()
		f.settle()
	}
	if !f.Asleep() {
		f.t.Fatal("it does not sleep")
	}
	if shelve {
		f.Shelve()
		f.Shelve()
	}
}

func newSleepingFollower(t *testing.T, types []rangedesc.ReplicaType) *fixture {
	f := newFollower(t, types)
	f.receive(2, raftpb.MsgHeartbeat, Message{Term: f.hard.Term, Commit: f.last, Sleep: 1})
	return f
}

func TestNothingOutsideCanTellThatADriverWasShelved(t *testing.T) {
	events := map[string]func(*fixture){
		"a proposal": func(f *fixture) {
			if _, ok := f.Propose([]byte("x")); ok {
				f.settle()
				f.receive(2, raftpb.MsgAppResp, Message{Term: f.hard.Term, Index: f.last})
			}
		},
		"an append": func(f *fixture) {
			entries := []Entry{{Term: f.hard.Term + 1, Data: []byte("x")}}
			f.receive(2, raftpb.MsgApp, Message{Term: f.hard.Term + 1, Index: f.last, LogTerm: f.applied.Term, Commit: f.last + 1, Entries: entries})
		},
		"a rival's pre-vote": func(f *fixture) {
			f.receive(3, raftpb.MsgPreVote, Message{Term: f.hard.Term + 1, Index: f.last, LogTerm: f.applied.Term})
		},
		"a rival's vote in this term": func(f *fixture) {
			f.receive(3, raftpb.MsgVote, Message{Term: f.hard.Term, Index: f.last, LogTerm: f.applied.Term})
		},
		"a hand-over": func(f *fixture) {
			f.lead(func(d *Driver) bool { d.startHandOver(2); return true })
		},
		"a peer's restart": func(f *fixture) {
			f.restarts++
			f.PeerChanged(2)
			f.Tick(Load{})
			f.Tick(Load{})
		},
		"a campaign": (*fixture).Campaign,
		"a read":     func(f *fixture) { f.StartRead() },
	}
	types := append(voters(3), rangedesc.NonVoter)
	for role, start := range map[string]func(*testing.T, []rangedesc.ReplicaType) *fixture{"leader": newLeader, "follower": newSleepingFollower} {
		for name, event := range events {
			t.Run(fmt.Sprint(role, " meets ", name), func(t *testing.T) {
				kept, shelved := start(t, types), start(t, types)
				for _, f := range []*fixture{kept, shelved} {
					f.idle(f == shelved)
					if (f.node == nil) != (f == shelved) {
						t.Fatalf("its node is %v", f.node)
					}
					event(f)
					f.settle()
				}
				seen := func(f *fixture) string {
					return fmt.Sprintf("%+v\n%+v %v\n%+v %v %+v", f.sent, f.stored.hard, f.stored.entries, f.applied, f.leader, f.Progress())
				}
				if seen(kept) != seen(shelved) {
					t.Errorf("shelved:\n%s\nkept:\n%s", seen(shelved), seen(kept))
				}
			})
		}
	}
}

func TestSoleVoterCommitsAfterBeingShelved(t *testing.T) {
	f := newLeader(t, voters(1))
	f.idle(true)
	at, _ := f.Propose([]byte("x"))
	if f.settle(); f.applied != at {
		t.Errorf("it proposed at %+v, and applied %+v", at, f.applied)
	}
}

func TestLeaderIsNotShelvedWhileAFollowerLacksEntries(t *testing.T) {
	f := newLeader(t, voters(3))
	f.down = []rangedesc.StoreID{3}
	f.Propose([]byte("x"))
	f.settle()
	f.receive(2, raftpb.MsgAppResp, Message{Term: f.hard.Term, Index: f.last})
	f.idle(false)
	before := f.Progress()
	f.idle(true)
	if after := f.Progress(); before.Followers[3].Match != after.Followers[3].Match {
		t.Errorf("it knew %+v, and now %+v", before, after)
	}
}

func TestFollowerIsNotShelvedWhileAnAnswerWaitsForASync(t *testing.T) {
	f := newFollower(t, voters(3))
	f.stored.stalled = true
	f.receive(2, raftpb.MsgApp, Message{Term: f.hard.Term, Index: f.last, LogTerm: f.applied.Term, Commit: f.last})
	f.receive(2, raftpb.MsgHeartbeat, Message{Term: f.hard.Term, Commit: f.last, Sleep: 1})
	if f.idle(true); f.node == nil {
		t.Error("it was shelved, so the answer would be dropped")
	}
}
