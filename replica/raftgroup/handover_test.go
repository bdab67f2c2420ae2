package raftgroup

import (
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
)

func TestIsolatedFollowerSaysSoAndDeclinesTheLeadership(t *testing.T) {
	for isolated, down := range map[bool][]rangedesc.StoreID{true: {3, 4}, false: {4}} {
		f := newFollower(t, voters(4))
		f.down = down
		f.PeerChanged(4)
		f.receive(2, raftpb.MsgHeartbeat, Message{Term: f.hard.Term})
		f.receive(2, raftpb.MsgTimeoutNow, Message{Term: f.hard.Term})
		f.settle()
		said := slices.ContainsFunc(f.sent, func(m Message) bool { return m.Isolated })
		if stood := f.sentAny(raftpb.MsgVote); said != isolated || stood == isolated {
			t.Errorf("with %v down, it said that it was isolated: %v; it stood: %v", down, said, stood)
		}
	}
}

func TestLeaderTakesWritesAgainOnceItsHeirSaysThatItIsIsolated(t *testing.T) {
	for _, isolated := range []bool{false, true} {
		f := newLeader(t, voters(3))
		f.startHandOver(2)
		f.receive(2, raftpb.MsgHeartbeatResp, Message{Term: f.hard.Term, Isolated: isolated})
		f.Tick(Load{})
		if _, proposed := f.Propose([]byte("a")); proposed != isolated {
			t.Errorf("the heir is isolated: %v; a write was proposed: %v", isolated, proposed)
		}
	}
}
