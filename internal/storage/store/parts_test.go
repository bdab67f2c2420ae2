package store

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

func TestAbsentReplicaIsAdmittedWithItsVote(t *testing.T) {
	a, err := loadAbsent(disktest.New(t), nil)
	disktest.Check(t, err)
	voted := raftgroup.HardState{Replica: 4, Term: 7, Vote: 2}
	want := func(id rangedesc.ReplicaID, admitted bool, term uint64) {
		t.Helper()
		if hard, ok := a.admit(1, id); ok != admitted || ok && (hard.Term != term || hard.Replica != id) {
			t.Errorf("replica %d: got %+v, %v", id, hard, ok)
		}
	}
	a.keepVote(1, voted)
	a.keepVote(1, raftgroup.HardState{Replica: 5}) // The disk still has the vote of 4.
	want(3, false, 0)
	want(4, true, 7)
	want(5, true, 0)
	a.bury(1, 6)
	want(5, false, 0)
	want(6, true, 0)
}

func TestRangeIDsAreSavedBeforeTheyAreUsed(t *testing.T) {
	var saved []uint64
	failure := errors.New("the sync timed out")
	ids := newIDSource(3, 5, func(_ context.Context, blocks uint64) error {
		saved = append(saved, blocks)
		return failure
	})
	if got, err := ids.take(t.Context(), 1); got != nil || err == nil {
		t.Fatalf("got %v, %v", got, err)
	}
	failure = nil
	got, err := ids.take(t.Context(), records.IDBlock+1)
	disktest.Check(t, err)
	if got[0] != records.FirstID(3, 6) || got[records.IDBlock] != records.FirstID(3, 7) || !slices.Equal(saved, []uint64{6, 7, 8}) {
		t.Errorf("got %v to %v, having saved %v", got[0], got[records.IDBlock], saved)
	}
}

func TestWatcherHearsOnlyOfWhatMatters(t *testing.T) {
	var sum totals
	var y tally
	for i, step := range []struct {
		now          share
		asleep, want bool
	}{
		{now: share{1, 0, 1600, 1600, false}},
		{now: share{1, 1, 1600, 1600, false}, want: true},
		{now: share{1, 1, 1700, 1700, false}},
		{now: share{1, 1, 1701, 1701, false}, want: true},
		{now: share{1, 1, 1702, 1702, false}, asleep: true, want: true},
		{now: share{1, 1, 1702, 1702, false}, asleep: true},
		{now: share{1, 1, 1702, 1702, true}, want: true},
		{want: true},
	} {
		got := y.update(&sum, step.now, step.asleep)
		if total := (share{sum.replicas.Load(), sum.leaders.Load(), sum.bytes.Load(), step.now.total, step.now.unsized}); got != step.want || total != step.now {
			t.Errorf("step %d: got %v and %+v", i, got, total)
		}
	}
}

func TestOldestChecksumIsDropped(t *testing.T) {
	var all checksums
	first := all.named(0)
	for name := range uint64(checksumsKept) {
		all.named(name)
	}
	if first.dropped.Err() != nil {
		t.Fatal("it was dropped early")
	}
	all.named(checksumsKept)
	if first.dropped.Err() == nil || len(all.kept) != checksumsKept {
		t.Errorf("it keeps %d", len(all.kept))
	}
}

func TestWhichSnapshotSupersedesAnother(t *testing.T) {
	snapshot := func(id rangedesc.RangeID, term uint64, delegate rangedesc.StoreID) *incoming {
		return &incoming{SnapshotHeader: &wire.SnapshotHeader{Range: id, Term: term, Sender: delegate}}
	}
	for name, c := range map[string]struct {
		earlier, later *incoming
		want           bool
	}{
		"the leader's, its delegate's":   {snapshot(1, 5, 3), snapshot(1, 5, 0), true},
		"a delegate's, its leader's":     {snapshot(1, 5, 0), snapshot(1, 5, 3), false},
		"a delegate's, an old leader's":  {snapshot(1, 4, 0), snapshot(1, 5, 3), true},
		"an old leader's, a new one's":   {snapshot(1, 5, 0), snapshot(1, 4, 0), false},
		"one range's, any other range's": {snapshot(2, 4, 0), snapshot(1, 5, 0), false},
	} {
		if got := c.later.supersedes(c.earlier); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
