package learner_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
)

type stores = []rangedesc.StoreID

// trial is a range on s1, s2 and s3, led by s1, in a cluster of five stores.
type trial struct {
	*grouptest.Cluster
	*grouptest.Range
	cancel    context.CancelFunc
	faultsEnd time.Time
}

// startRange returns a cluster on these nodes, and its one range.
func startRange(t *testing.T, nodes []rangedesc.NodeID, at rangedesc.Placement) (*grouptest.Cluster, *grouptest.Range) {
	t.Helper()
	c, err := grouptest.New(grouptest.Config{Nodes: nodes})
	if err != nil {
		t.Fatal(err)
	}
	r, err := c.AddRange(rangedesc.Span{}, at)
	if err != nil {
		c.Close()
		t.Fatal(err)
	}
	return c, r
}

func startTrial(t *testing.T) (context.Context, *trial) {
	c, r := startRange(t, []rangedesc.NodeID{1, 2, 3, 4, 5}, rangedesc.Placement{Voters: stores{1, 2, 3}})
	ctx, cancel := context.WithCancel(context.Background())
	return ctx, &trial{Cluster: c, Range: r, cancel: cancel}
}

// deposeAfter loses one type of message for a while, and then has s2 stand.
func deposeAfter(lost raftpb.MessageType, d time.Duration) func(*trial) {
	return func(t *trial) {
		t.Lose(grouptest.OfType(lost, 0, 0))
		t.faultsEnd = time.Now().Add(d + time.Second)
		time.AfterFunc(d, func() {
			t.Isolate(1)
			t.Elect(2)
			t.Heal()
		})
	}
}

var faults = map[string]func(*trial){
	"cancel":                 func(t *trial) { t.cancel() },
	"depose":                 func(t *trial) { t.Elect(2) },
	"kill leader":            func(t *trial) { t.Kill(1) },
	"kill voter":             func(t *trial) { t.Kill(2) },
	"kill newcomer":          func(t *trial) { t.Kill(4) },
	"isolate leader":         func(t *trial) { t.Isolate(1) },
	"isolate voter":          func(t *trial) { t.Isolate(2) },
	"isolate newcomer":       func(t *trial) { t.Isolate(4) },
	"hold proposals":         func(t *trial) { t.Hold(grouptest.Proposals) },
	"fail proposals":         func(t *trial) { t.Fail(grouptest.Proposals, errors.New("no")) },
	"hold snapshot":          func(t *trial) { t.Hold(grouptest.Snapshot(4)) },
	"lose entries":           func(t *trial) { t.Lose(grouptest.OfType(raftpb.MsgApp, 0, 0)) },
	"lose replies":           func(t *trial) { t.Lose(grouptest.OfType(raftpb.MsgAppResp, 0, 0)) },
	"lose hand-over":         func(t *trial) { t.Lose(grouptest.OfType(raftpb.MsgTimeoutNow, 0, 0)) },
	"entry lost early":       deposeAfter(raftpb.MsgApp, time.Second),
	"entry lost late":        deposeAfter(raftpb.MsgApp, 35*time.Second),
	"entry inherited early":  deposeAfter(raftpb.MsgAppResp, time.Second),
	"entry inherited late":   deposeAfter(raftpb.MsgAppResp, 35*time.Second),
	"entry inherited, later": deposeAfter(raftpb.MsgAppResp, 45*time.Second),
}

// TestOutcomeIsTruthful puts each fault at each step of each kind of change. The
// call must end in time, and what it says must hold once the cluster has healed.
func TestOutcomeIsTruthful(t *testing.T) {
	targets := []rangedesc.Placement{
		{Voters: stores{1, 2, 3, 4}},
		{Voters: stores{1, 2, 4}},
		{Voters: stores{2, 3, 4}},
		{Voters: stores{3, 4, 5}, NonVoters: stores{1}},
		{Voters: stores{1, 2, 3}, NonVoters: stores{4}},
	}
	steps := []string{
		learner.StepCheck, learner.StepAdd, learner.StepFill, learner.StepSwap,
		learner.StepHandOver, learner.StepLeave, learner.StepRemove,
	}
	for _, to := range targets {
		for _, step := range steps {
			for name, fault := range faults {
				t.Run(fmt.Sprintf("%v/%s/%s", to, step, name), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { tryFault(t, to, step, fault) })
				})
			}
		}
	}
}

func tryFault(t *testing.T, to rangedesc.Placement, step string, fault func(*trial)) {
	ctx, tr := startTrial(t)
	defer tr.Close()
	defer tr.cancel()
	var struck bool
	o := learner.Options{OnStep: func(_ context.Context, now string) {
		if sending := tr.Sending(); now == learner.StepRemove && len(sending) > 0 {
			t.Errorf("learners are being removed with snapshots in flight to %v", sending)
		}
		if now == step && !struck {
			struck = true
			fault(tr)
		}
	}}.WithDefaults()
	before, _ := tr.Now()
	start := time.Now()
	_, err := learner.Change(ctx, tr.Replica(1), before, before.ChangesTo(to), o)
	if took := time.Since(start); took > o.ChangeTimeout+o.RollbackTimeout {
		t.Errorf("it took %v", took)
	}
	if !struck {
		if err != nil {
			t.Errorf("it failed with no fault: %v", err)
		}
		return // This caller does not take that step.
	}

	known := tr.Replica(1).Status()
	after := tr.mend(t)
	moved, stayed := after.Placement(0).SameStores(to), after.Placement(0).SameStores(before.Placement(0))
	ambiguous := errors.Is(err, replica.ErrAmbiguous)
	switch {
	case !moved && !stayed, err == nil && !moved, err != nil && !ambiguous && !stayed:
		t.Errorf("the caller got %v, but the range ended as %v", err, after)
	case ambiguous && errors.Is(err, replica.ErrNotLeader):
		t.Errorf("the error says both that nothing was done and that it may have been: %v", err)
	case ambiguous && known.InDoubt != o.ID && !known.HasDecided(o.ID):
		t.Errorf("the outcome is called unknown, but the caller's replica knows it: %v", err)
	}
}

// mend ends the faults, and returns the descriptor once leaders have cleared up.
func (tr *trial) mend(t *testing.T) rangedesc.Descriptor {
	time.Sleep(time.Until(tr.faultsEnd))
	tr.Release(grouptest.Proposals)
	tr.Heal()
	for round := range rangedesc.StoreID(15) {
		time.Sleep(time.Second)
		desc, leader := tr.Now()
		if leader == 0 {
			tr.Elect(1 + round%5)
		} else if !desc.Changing() {
			return desc
		}
	}
	desc, leader := tr.Now()
	t.Fatalf("the range is stuck at %v", desc.StringLedBy(leader))
	return desc
}

func TestErrorsSayWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, tr := startTrial(t)
		defer tr.Close()
		defer tr.cancel()
		before, _ := tr.Now()
		add := []rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 4}}

		full, broken := errors.New("the disk is full"), errors.New("the log is broken")
		tr.Fail(grouptest.Snapshot(4), full)
		_, err := learner.Change(ctx, tr.Replica(1), before, add, learner.Options{OnStep: func(_ context.Context, step string) {
			if step == learner.StepRemove {
				tr.Fail(grouptest.Proposals, broken)
			}
		}})
		if text := fmt.Sprint(err); !strings.Contains(text, full.Error()) || !strings.Contains(text, broken.Error()) {
			t.Errorf("the error should give the cause and the rollback's failure: %v", err)
		}

		tr.Hold(grouptest.CleanUp)
		synctest.Wait()
		if err := learner.CleanUp(ctx, tr.Replica(1), learner.Options{}); !errors.Is(err, broken) {
			t.Errorf("a clean-up that fails should say why: %v", err)
		}
		if err := learner.CleanUp(ctx, tr.Replica(2), learner.Options{}); err != nil {
			t.Errorf("a follower has nothing to clean up: %v", err)
		}

		tr.Release(grouptest.Proposals)
		_, err = learner.Change(ctx, tr.Replica(1), before, add, learner.Options{})
		now, _ := tr.Now()
		if changed := (*replica.DescriptorChangedError)(nil); !errors.As(err, &changed) ||
			!changed.Expected.Equal(before) || !changed.Actual.Equal(now) {
			t.Errorf("the error should hold %v and %v: %v", before, now, err)
		}
	})
}

func TestDefaultChangeTimeoutGrowsWithSize(t *testing.T) {
	for bytes, want := range map[int64]time.Duration{-1: 30 * time.Second, 0: 30 * time.Second, 512 << 20: 286 * time.Second} {
		if got := (learner.Options{Bytes: bytes}).WithDefaults().ChangeTimeout; got != want {
			t.Errorf("%d bytes: got %v, want %v", bytes, got, want)
		}
	}
}
