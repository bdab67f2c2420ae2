package scatter_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
	"github.com/rangekit/rangekit/scatter"
)

// loopHost is a Mover over ranges in memory. Range i starts at the key {i}, on s1,
// s2 and s3 of six stores.
type loopHost struct {
	*grouptest.Cluster
	groups []*grouptest.Range
	// before, if set, runs ahead of each move, and may fail it.
	before func(context.Context, scatter.Range, learner.Options) error
	onStep func(r *grouptest.Range, step string)
}

func withLoopHost(t *testing.T, ranges byte, test func(*testing.T, *loopHost)) {
	synctest.Test(t, func(t *testing.T) {
		c, err := grouptest.New(grouptest.Config{Nodes: []rangedesc.NodeID{1, 2, 3, 4, 5, 6}})
		if err != nil {
			t.Fatal(err)
		}
		h := &loopHost{Cluster: c}
		defer h.Close()
		for i := range ranges {
			h.groups = append(h.groups, h.addRange(t, i, votersOn(1, 2, 3)))
		}
		test(t, h)
	})
}

func (h *loopHost) addRange(t *testing.T, start byte, at rangedesc.Placement) *grouptest.Range {
	t.Helper()
	r, err := h.AddRange(rangedesc.Prefix([]byte{start}), at)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (h *loopHost) Lookup(_ context.Context, key []byte) (scatter.Range, error) {
	desc, leader := h.groups[key[0]].Now()
	return scatter.Range{Desc: desc, Leader: leader, Bytes: int64(key[0]) << 30}, nil
}

func (h *loopHost) Move(ctx context.Context, from scatter.Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error) {
	if h.before != nil {
		if err := h.before(ctx, from, o); err != nil {
			return rangedesc.Descriptor{}, err
		}
	}
	if from.Leader == 0 {
		return rangedesc.Descriptor{}, replica.ErrNotLeader
	}
	g := h.groups[from.Desc.Span.Start[0]]
	if h.onStep != nil {
		o.OnStep = func(_ context.Context, step string) { h.onStep(g, step) }
	}
	return learner.Relocate(ctx, g.Replica(from.Leader), &from.Desc, to, o)
}

func (h *loopHost) ranges() (all []scatter.Range) {
	for i := range h.groups {
		r, _ := h.Lookup(context.Background(), []byte{byte(i)})
		all = append(all, r)
	}
	return all
}

func (h *loopHost) run(plan scatter.Planner, o scatter.Options) (scatter.Report, error) {
	return scatter.Run(context.Background(), h, h.ranges(), plan, o)
}

func votersOn(stores ...rangedesc.StoreID) rangedesc.Placement {
	return rangedesc.Placement{Voters: stores}
}

// firstOf plans the first of the placements that has no store to avoid.
func firstOf(choices ...rangedesc.Placement) scatter.Planner {
	return func(_ scatter.Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
		for _, p := range choices {
			if !slices.ContainsFunc(p.Voters, func(s rangedesc.StoreID) bool { return slices.Contains(avoid, s) }) {
				return p, nil
			}
		}
		return rangedesc.Placement{}, nil
	}
}

func checkResult(t *testing.T, got scatter.RangeResult, attempts int, at rangedesc.Placement, err error) {
	t.Helper()
	if got.Attempts != attempts || !got.After.Placement(0).SameStores(at) || !errors.Is(got.Err, err) {
		t.Errorf("got %v after %d attempts (%v), want %v after %d (%v)", got.After, got.Attempts, got.Err, at, attempts, err)
	}
}

func TestRunMovesEachRangeOnce(t *testing.T) {
	withLoopHost(t, 5, func(t *testing.T, h *loopHost) {
		var progress []string
		o := scatter.Options{Progress: func(done, total int) { progress = append(progress, fmt.Sprint(done, "/", total)) }}
		before, to, start := h.ranges(), votersOn(5, 4, 3), time.Now()
		report, err := h.run(firstOf(to), o)
		if err != nil || time.Since(start) != 0 {
			t.Fatalf("on a healthy cluster nothing waits for a clock, but after %v: %v", time.Since(start), err)
		}
		for i, r := range h.ranges() {
			checkResult(t, report.Ranges[i], 1, to, nil)
			if !r.At(to) || !report.Ranges[i].Before.Equal(before[i].Desc) || !report.Ranges[i].After.Equal(r.Desc) {
				t.Errorf("%v went to %v, but the report has %+v", before[i], r, report.Ranges[i])
			}
		}
		if got := fmt.Sprint(progress); got != "[1/5 2/5 3/5 4/5 5/5]" {
			t.Errorf("progress: %s", got)
		}
		for _, plan := range []scatter.Planner{firstOf(to), firstOf()} {
			report, _ = h.run(plan, scatter.Options{})
			checkResult(t, report.Ranges[0], 0, to, nil)
		}
	})
}

func TestRunBacksOff(t *testing.T) {
	for most, pauses := range map[int][]time.Duration{0: {50, 100, 200, 400, 800}, 8: {50, 100, 200, 400, 800, 1000, 1000}} {
		withLoopHost(t, 1, func(t *testing.T, h *loopHost) {
			var at []time.Time
			h.before = func(context.Context, scatter.Range, learner.Options) error {
				at = append(at, time.Now())
				return replica.ErrNotLeader
			}
			if _, err := h.run(firstOf(votersOn(4)), scatter.Options{MaxAttempts: most}); err == nil || len(at) != len(pauses)+1 {
				t.Fatalf("%d attempts: %v", len(at), err)
			}
			for i, pause := range pauses {
				if got, want := at[i+1].Sub(at[i]), pause*time.Millisecond; got > want || got < want*3/4 {
					t.Errorf("pause %d is %v, want %v less jitter", i+1, got, want)
				}
			}
		})
	}
}

func TestRunRetriesOnlyWhatMayPass(t *testing.T) {
	gone := fmt.Errorf("%w: %w", replica.ErrUnsafeChange, &learner.StoreError{Store: 5, Err: errors.New("gone")})
	for failure, attempts := range map[error]int{
		replica.ErrSnapshotFailed: 6, replica.ErrDescriptorChanged: 6, replica.ErrNotLeader: 6, gone: 6,
		replica.ErrAmbiguous: 1, replica.ErrUnsafeChange: 1, replica.ErrInvalidChange: 1, replica.ErrBusy: 1,
		context.DeadlineExceeded: 1, errors.Join(base.ErrUnavailable, replica.ErrNotLeader): 1, errors.New("other"): 1,
	} {
		withLoopHost(t, 1, func(t *testing.T, h *loopHost) {
			h.before = func(context.Context, scatter.Range, learner.Options) error { return failure }
			report, err := h.run(firstOf(votersOn(4)), scatter.Options{})
			checkResult(t, report.Ranges[0], attempts, votersOn(1, 2, 3), failure)
			if !errors.Is(err, failure) {
				t.Errorf("Run's own error lacks %v: %v", failure, err)
			}
		})
	}
}

func TestRunFollowsANewLeader(t *testing.T) {
	withLoopHost(t, 1, func(t *testing.T, h *loopHost) {
		stale := h.ranges()
		h.groups[0].Elect(2)
		report, _ := scatter.Run(t.Context(), h, stale, firstOf(votersOn(4, 2, 3)), scatter.Options{})
		checkResult(t, report.Ranges[0], 2, votersOn(4, 2, 3), nil)
	})
}

func TestRunEarnsNoAttemptsByProgress(t *testing.T) {
	withLoopHost(t, 1, func(t *testing.T, h *loopHost) {
		restless := func(r scatter.Range, _ []rangedesc.StoreID) (rangedesc.Placement, error) {
			if r.At(votersOn(1, 2, 3)) {
				return votersOn(1, 2, 4), nil
			}
			return votersOn(1, 2, 3), nil
		}
		report, err := h.run(restless, scatter.Options{})
		// Each change takes four generations.
		if got := report.Ranges[0]; err == nil || got.Attempts != 6 || got.After.Generation != 1+6*4 {
			t.Errorf("got %v after %d attempts: %v", got.After, got.Attempts, err)
		}
		h.before = func(context.Context, scatter.Range, learner.Options) error {
			h.before = nil
			return replica.ErrDescriptorChanged
		}
		if _, err := h.run(restless, scatter.Options{MaxAttempts: 2}); !errors.Is(err, replica.ErrDescriptorChanged) {
			t.Errorf("got %v, which does not say what used up an attempt", err)
		}
	})
}

func TestRunAvoidsAFailedStore(t *testing.T) {
	for name, fault := range map[string]func(*loopHost){
		"declines":      func(h *loopHost) { h.Fail(grouptest.Snapshot(4), errors.New("full")) },
		"stops reading": func(h *loopHost) { h.Hold(grouptest.Snapshot(4)) },
		"is dead":       func(h *loopHost) { h.Kill(4) },
	} {
		t.Run(name, func(t *testing.T) {
			withLoopHost(t, 1, func(t *testing.T, h *loopHost) {
				fault(h)
				report, _ := h.run(firstOf(votersOn(4, 1, 2), votersOn(5, 1, 2)), scatter.Options{})
				checkResult(t, report.Ranges[0], 2, votersOn(5, 1, 2), nil)

				// With nowhere else to go, the failure stands.
				for _, stay := range []rangedesc.Placement{{}, votersOn(5, 1, 2)} {
					_, err := h.run(firstOf(votersOn(4, 1, 2), stay), scatter.Options{})
					if culprit := (*learner.StoreError)(nil); !errors.As(err, &culprit) || culprit.Store != 4 {
						t.Errorf("got %v, want s4's failure", err)
					}
				}
			})
		})
	}
}

func TestRunReportsThePlannersError(t *testing.T) {
	withLoopHost(t, 1, func(t *testing.T, h *loopHost) {
		nowhere := errors.New("nowhere to go")
		h.Fail(grouptest.Snapshot(4), errors.New("full"))
		report, _ := h.run(func(_ scatter.Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
			if len(avoid) > 0 {
				return rangedesc.Placement{}, nowhere
			}
			return votersOn(4), nil
		}, scatter.Options{})
		checkResult(t, report.Ranges[0], 1, votersOn(1, 2, 3), nowhere)
		checkResult(t, report.Ranges[0], 1, votersOn(1, 2, 3), replica.ErrSnapshotFailed)

		report, _ = h.run(firstOf(rangedesc.Placement{NonVoters: []rangedesc.StoreID{5}}), scatter.Options{})
		checkResult(t, report.Ranges[0], 0, votersOn(1, 2, 3), replica.ErrInvalidChange)
	})
}

// One range loses its quorum just as its learner is proposed.
func TestRunOutlastsARangeWithNoQuorum(t *testing.T) {
	withLoopHost(t, 3, func(t *testing.T, h *loopHost) {
		h.onStep = func(r *grouptest.Range, step string) {
			if r == h.groups[0] && step == learner.StepAdd {
				h.Isolate(6)
			}
		}
		h.groups[0] = h.addRange(t, 0, votersOn(1, 6))
		start := time.Now()
		report, err := h.run(firstOf(votersOn(1, 2, 4)), scatter.Options{})
		if took := time.Since(start); err == nil || took > 6*42*time.Second {
			t.Errorf("after %v: %v", took, err)
		}
		checkResult(t, report.Ranges[0], 6, votersOn(1, 6), replica.ErrNotLeader)
		checkResult(t, report.Ranges[1], 1, votersOn(1, 2, 4), nil)
		checkResult(t, report.Ranges[2], 1, votersOn(1, 2, 4), nil)
	})
}

func TestRunMovesMoreAtOnceOnlyIfTheyAreSmall(t *testing.T) {
	for _, c := range []struct {
		bytes  int64
		leader rangedesc.StoreID
		o      scatter.Options
		want   int
	}{
		{leader: 1, want: 64},
		{leader: 1, bytes: 300 << 10, want: 32},
		{leader: 1, bytes: 1 << 20, want: 16},
		{leader: 1, bytes: 1 << 40, want: 16},
		{want: 16},
		{leader: 1, o: scatter.Options{ChangeTimeout: time.Second}, want: 16},
		{leader: 1, o: scatter.Options{ChangeTimeout: time.Minute}, want: 64},
		{leader: 1, o: scatter.Options{Concurrency: 5}, want: 5},
		{leader: 1, bytes: 1 << 40, o: scatter.Options{Concurrency: 70}, want: 70},
	} {
		withLoopHost(t, 80, func(t *testing.T, h *loopHost) {
			var moving atomic.Int32
			proceed := make(chan struct{})
			h.before = func(context.Context, scatter.Range, learner.Options) error {
				moving.Add(1)
				<-proceed
				return replica.ErrInvalidChange
			}
			ranges := h.ranges()
			for i := range ranges {
				ranges[i].Bytes, ranges[i].Leader = c.bytes, c.leader
			}
			go func() {
				_, _ = scatter.Run(t.Context(), h, ranges, firstOf(votersOn(4)), c.o)
			}()
			if synctest.Wait(); int(moving.Load()) != c.want {
				t.Errorf("%+v: %d ranges move at once", c, moving.Load())
			}
			close(proceed)
			if synctest.Wait(); int(moving.Load()) != len(ranges) {
				t.Errorf("%+v: only %d ranges had their turn", c, moving.Load())
			}
		})
	}
}

func TestRunWorstCase(t *testing.T) {
	withLoopHost(t, 5, func(t *testing.T, h *loopHost) {
		o := scatter.Options{ChangeTimeout: 7 * time.Second, RollbackTimeout: 3 * time.Second, MaxAttempts: 4, Concurrency: 2}
		var moving atomic.Int32
		h.before = func(ctx context.Context, _ scatter.Range, change learner.Options) error {
			if moving.Add(1) > 2 {
				t.Error("more than two ranges move at once")
			}
			defer moving.Add(-1)
			<-ctx.Done()
			time.Sleep(change.RollbackTimeout + time.Second)
			return replica.ErrSnapshotFailed
		}
		start := time.Now()
		_, err := h.run(firstOf(votersOn(4)), o)
		const attempts = 3 * 4 // ⌈5 / 2⌉ × MaxAttempts.
		if took := time.Since(start); err == nil || took < attempts*11*time.Second || took > attempts*12*time.Second {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

func TestRunReportsEveryRangeOnCancel(t *testing.T) {
	withLoopHost(t, 3, func(t *testing.T, h *loopHost) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		h.onStep = func(r *grouptest.Range, step string) {
			if r == h.groups[1] && step == learner.StepLeave {
				cancel()
			}
		}
		report, err := scatter.Run(ctx, h, h.ranges(), firstOf(votersOn(1, 2, 4)), scatter.Options{Concurrency: 1})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		checkResult(t, report.Ranges[0], 1, votersOn(1, 2, 4), nil)
		checkResult(t, report.Ranges[1], 1, votersOn(1, 2, 4), nil) // It was past its swap.
		checkResult(t, report.Ranges[2], 0, votersOn(1, 2, 3), context.Canceled)
	})
}

func TestRunWeighsRanges(t *testing.T) {
	withLoopHost(t, 4, func(t *testing.T, h *loopHost) {
		h.before = func(ctx context.Context, r scatter.Range, _ learner.Options) error {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) != learner.DefaultChangeTimeout(r.Bytes) {
				t.Errorf("a range of %d bytes has %v", r.Bytes, time.Until(deadline))
			}
			return nil
		}
		ranges := h.ranges()
		ranges[3].Leader, ranges[3].Bytes = 0, 0 // Its size comes to light only with its leader.
		report, err := scatter.Run(t.Context(), h, ranges, firstOf(votersOn(1, 2, 4)), scatter.Options{MaxBytes: 1 << 30})
		for i, result := range report.Ranges {
			if large := i > 1; err != nil || result.Skipped != large || result.After.Equal(result.Before) != large {
				t.Errorf("a range of %d GiB: %+v, %v", i, result, err)
			}
		}
	})
}

func TestRunRefusesBadInput(t *testing.T) {
	withLoopHost(t, 1, func(t *testing.T, h *loopHost) {
		for _, o := range []scatter.Options{{ChangeTimeout: -1}, {RollbackTimeout: -1}, {MaxAttempts: -1}, {Concurrency: -1}, {MaxBytes: -1}} {
			if _, err := h.run(firstOf(votersOn(4)), o); !errors.Is(err, replica.ErrInvalidChange) {
				t.Errorf("%+v: %v", o, err)
			}
		}
		if _, err := h.run(nil, scatter.Options{}); !errors.Is(err, replica.ErrInvalidChange) {
			t.Errorf("no planner: %v", err)
		}
	})
}
