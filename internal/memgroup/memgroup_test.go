package memgroup_test

import (
	"context"
	"testing"
	"testing/synctest"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/memgroup"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// The leader dies just after the joint configuration has ended. Only the demoted
// s3 knows so, and it has the longest log. It can no longer stand, and it refuses
// the vote that the others believe they need.
func TestElectionAfterUnseenLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := memgroup.New(1, 2, 3, 4)
		defer c.Close()
		r := c.AddRange(rangedesc.Span{}, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}})
		var leave uint64
		hideCommit := func(from, to rangedesc.StoreID, m *raftpb.Message) bool {
			if leave == 0 && len(m.GetEntries()) > 0 {
				leave = m.GetEntries()[0].GetIndex()
			}
			return from == 1 && to != 3 && leave != 0 && m.GetCommit() >= leave
		}
		onStep := func(_ context.Context, step string) {
			if step == learner.StepLeave {
				c.Lose(hideCommit)
			}
		}
		go func() {
			to := rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 4}}
			_, _ = learner.Relocate(t.Context(), r.Replica(1), nil, to, learner.Options{Op: replica.Op{OnStep: onStep}})
		}()
		synctest.Wait()
		c.Kill(1)
		if !r.Replica(2).Status().Desc.Joint() || r.Replica(3).Status().Desc.Joint() {
			t.Fatal("s2 and s3 agree, so the test proves nothing")
		}

		r.Elect(2) // It loses, but s3's refusal tells it of the commit.
		r.Elect(2)
		synctest.Wait()
		desc, leader := r.Now()
		if got, want := desc.StringLedBy(leader), "r1 [min, max) gen=5 s1 s2* s4"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
