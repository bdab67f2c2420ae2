package grouptest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
)

// The leader dies just after the joint configuration has ended. Only the demoted
// s3 knows so, and it has the longest log. It can no longer stand, and it refuses
// the vote that the others believe they need.
func TestElectionAfterUnseenLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := grouptest.New(grouptest.Config{Nodes: []rangedesc.NodeID{1, 2, 3, 4}})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		r, err := c.AddRange(rangedesc.Span{}, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}})
		if err != nil {
			t.Fatal(err)
		}
		var leave uint64
		hideCommit := func(m *raftgroup.Message) bool {
			if leave == 0 && len(m.Entries) > 0 {
				leave = m.Index + 1
			}
			return m.From.StoreID == 1 && m.To.StoreID != 3 && leave != 0 && m.Commit >= leave
		}
		onStep := func(_ context.Context, step string) {
			if step == learner.StepLeave {
				c.Lose(hideCommit)
			}
		}
		go func() {
			// s3 stays as a non-voter, because a leader sends nothing to a replica on its way out.
			to := rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 4}, NonVoters: []rangedesc.StoreID{3}}
			_, _ = learner.Relocate(t.Context(), r.Replica(1), nil, to, learner.Options{OnStep: onStep})
			_, _ = r.Propose(t.Context(), []byte("only s3 gets this"))
		}()
		time.Sleep(time.Millisecond)
		c.Kill(1)
		if !r.Replica(2).Status().Desc.Joint() || r.Replica(3).Status().Desc.Joint() {
			t.Fatal("s2 and s3 agree, so the test proves nothing")
		}

		r.Elect(2) // It loses, but s3's refusal tells it of the commit.
		r.Elect(2)
		synctest.Wait()
		desc, leader := r.Now()
		if got, want := desc.StringLedBy(leader), "r1 [min, max) gen=4 s1 s2* s3(non-voter) s4"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
