package raftgroup_test

import (
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

func TestBootstrapCanBeRepeatedAfterAStoreHasGone(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(1, 10), "a"))
		gone := votersOn(1, 2, 9) // The transport does not know s9.
		wantClass(t, s.Bootstrap(t.Context(), 1, rangedesc.Span{}, gone), nil)
		s.prove()
		wantClass(t, s.Bootstrap(t.Context(), 1, rangedesc.Span{}, gone), nil)
	})
}

// s3 was given the stores in another order, so it numbers the replicas otherwise.
func TestPeerThatNumbersReplicasOtherwiseIsIgnored(t *testing.T) {
	s3 := func(id rangedesc.ReplicaID) rangedesc.Replica {
		return rangedesc.Replica{NodeID: 3, StoreID: 3, ReplicaID: id}
	}
	for name, m := range map[string]raftgroup.Message{
		"it takes s1 for replica 2":     {From: s3(3), To: onS1(2)},
		"it takes itself for replica 2": {From: s3(2), To: onS1(1)},
	} {
		t.Run(name, func(t *testing.T) {
			withSolo(t, func(t *testing.T, s *solo) {
				check(s.restore(snapshot(1, 10), "a"))
				s.crash() // So that it follows nobody, and may vote.
				m.Type = int32(raftpb.MsgVote)
				m.Term, m.LogTerm, m.Index = 6, 5, 10
				if sent := s.deliver(m); len(sent) > 0 {
					t.Errorf("it answered: %v", sent)
				}
				header := snapshot(1, 20)
				header.From, header.To = m.From, m.To
				header.Data.State.Desc = descriptor(m.From, m.To)
				if s.restore(header, "b") == nil {
					t.Error("it took the snapshot")
				}
				s.want(t, "a", false)
			})
		})
	}
}
