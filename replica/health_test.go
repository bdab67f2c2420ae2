package replica_test

import (
	"context"
	"testing"
	"time"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Each case also has the faults of some that follow it, so the worst must win.
func TestJudgeNamesTheWorstFault(t *testing.T) {
	for _, c := range []struct {
		follower replica.Follower
		down     bool
		health   replica.Health
		why      string
	}{
		{replica.Follower{Silent: true}, true, replica.Unfit, "is not live, as its leader sees it"},
		{replica.Follower{Silent: true, Stuck: true}, false, replica.Unfit, "does not answer its leader"},
		{replica.Follower{Stuck: true, NeedsSnapshot: true}, false, replica.Unfit, "is stuck"},
		{replica.Follower{NeedsSnapshot: true, Lag: time.Hour}, false, replica.Behind, "needs a snapshot"},
		{replica.Follower{Lag: replica.BehindAfter, Unproven: true}, false, replica.Behind, "is 2s behind"},
		{replica.Follower{Unproven: true}, false, replica.Unproven, "has yet to show that it has caught up"},
		{replica.Follower{Lag: replica.BehindAfter - 1}, false, replica.CaughtUp, ""},
	} {
		health, why := replica.Judge(c.follower, replica.Store{Live: !c.down})
		if health != c.health || why != c.why {
			t.Errorf("%+v is %v (%q), want %v (%q)", c.follower, health, why, c.health, c.why)
		}
	}
}

func TestOnlyFollowersThatAreBehindOrUnfitCountAgainstARange(t *testing.T) {
	var desc rangedesc.Descriptor
	for i := range 5 {
		desc.Replicas = append(desc.Replicas, rangedesc.Replica{StoreID: rangedesc.StoreID(i + 11), ReplicaID: rangedesc.ReplicaID(i + 1)})
	}
	progress := replica.Progress{Followers: map[rangedesc.ReplicaID]replica.Follower{
		2: {}, 3: {Unproven: true}, 4: {NeedsSnapshot: true}, 5: {}, 6: {Stuck: true},
	}}
	ailments := progress.Ailments(desc, func(id rangedesc.StoreID) (replica.Store, bool) {
		known := id != 11 && id != 15 // The leader's own store is not asked about.
		return replica.Store{Live: known}, known
	})
	const want = "the replica on s14 needs a snapshot, and the replica on s15 is not live, as its leader sees it"
	if len(ailments) != 3 || ailments.String() != want {
		t.Errorf("got %d ailments: %v", len(ailments), ailments)
	}
	for i, fit := range []bool{true, true, true, false, false} {
		if r := desc.Replicas[i]; ailments.Fit(r) != fit {
			t.Errorf("the replica on %v: want fit to be %v", r.StoreID, fit)
		}
	}
}

func TestAwaitFit(t *testing.T) {
	catchUp := func(h *host) {
		h.followers.Store(&map[rangedesc.ReplicaID]replica.Follower{2: {}, 3: {Stuck: true}})
		h.Progressed()
	}
	for name, c := range map[string]struct {
		timeout   time.Duration
		meanwhile func(*host)
		want      string
		ailments  int
	}{
		"a quorum catches up":     {time.Hour, catchUp, "ok", 0},
		"none does":               {time.Hour, func(*host) { time.Sleep(5 * time.Second) }, "ok", 2},
		"the caller runs out":     {time.Second, func(*host) { time.Sleep(time.Second) }, timedOut, 0},
		"the leadership moves on": {time.Hour, func(h *host) { h.SetLeader(firstTerm+1, 2) }, notLeader, 0},
	} {
		t.Run(name, func(t *testing.T) {
			withHost(t, func(t *testing.T, h *host) {
				desc := withLearner(withLearner(whole().Desc))
				desc.Replicas[1].Type = rangedesc.Voter
				desc.Replicas[2].Type = rangedesc.Voter
				h.Restored(firstIndex+1, firstTerm, replica.State{Desc: desc})
				h.followers.Store(&map[rangedesc.ReplicaID]replica.Follower{2: {Lag: time.Minute}, 3: {Stuck: true}})
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				owner := h.own(replica.Op{})
				var ailments replica.Ailments
				wait := start(func() (err error) {
					ailments, err = owner.AwaitFit(ctx, desc.HasQuorum)
					return err
				})
				wait.is(t, "waiting")
				c.meanwhile(h)
				wait.is(t, c.want)
				if len(ailments) != c.ailments {
					t.Errorf("got %d ailments, want %d: %v", len(ailments), c.ailments, ailments)
				}
			})
		})
	}
}
