package replica_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/replica"
)

const busy = "range is busy"

// visit queues for the range, and releases it at once.
func (h *host) visit(ctx context.Context, op replica.Op) *call {
	return start(func() error {
		o, err := h.Acquire(ctx, op)
		if err == nil {
			o.Step(ctx, "visit")
			o.Release()
		}
		return err
	})
}

func TestQueueIsFirstComeFirstServed(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		first := h.own(replica.Op{})
		var got, want []int
		for i := range 20 {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			h.visit(ctx, replica.Op{OnStep: func(context.Context, string) { got = append(got, i) }})
			if i%5 == 0 {
				cancel() // It leaves no gap.
			} else {
				want = append(want, i)
			}
		}
		if a, _ := h.Activity(); a.Waiting != len(want) || got != nil {
			t.Errorf("%d are waiting, and %v have run", a.Waiting, got)
		}
		first.Release()
		synctest.Wait()
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestWaiterNamesTheOwner(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		h.own(replica.Op{Reason: "repair", Details: "s3 is dead"}).Step(t.Context(), "fill")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		waiter, yielder := h.visit(ctx, replica.Op{}), h.visit(ctx, replica.Op{Yield: true})
		waiter.is(t, "waiting")
		yielder.is(t, busy)
		time.Sleep(time.Minute)
		waiter.is(t, busy+", "+timedOut)
		for _, err := range []error{waiter.err, yielder.err} {
			if !strings.Contains(err.Error(), "repair (s3 is dead) at step fill") {
				t.Errorf("it does not name the owner: %v", err)
			}
		}
		if a, owned := h.Activity(); !owned || a.Reason != "repair" || a.Waiting != 0 {
			t.Errorf("the owner was disturbed: %+v", a)
		}
	})
}

func TestSecondReleaseDoesNothing(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		first := h.own(replica.Op{Yield: true})
		first.Release()
		h.own(replica.Op{})
		first.Release()
		h.visit(t.Context(), replica.Op{Yield: true}).is(t, busy)
		bump(t.Context(), first, false).is(t, notLeader)
	})
}

func TestOwnershipEndsWithTheTerm(t *testing.T) {
	for name, end := range map[string]func(*host){
		"deposed": func(h *host) { h.SetLeader(firstTerm+1, 2) },
		"stopped": func(h *host) { h.Stop(errors.New("closed"), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			withHost(t, func(t *testing.T, h *host) {
				o := h.own(replica.Op{})
				waiter := h.visit(t.Context(), replica.Op{})
				work := start(func() error {
					return o.While(t.Context(), func(ctx context.Context) error {
						<-ctx.Done()
						return ctx.Err()
					})
				})
				work.is(t, "waiting")
				end(h)
				work.is(t, notLeader)
				waiter.is(t, notLeader)

				// Leading again does not bring it back.
				h.SetLeader(firstTerm+2, 1)
				h.Applied(firstIndex+1, firstTerm+2)
				bump(t.Context(), o, false).is(t, notLeader)
				start(func() error { return o.While(t.Context(), func(context.Context) error { return nil }) }).is(t, notLeader)
			})
		})
	}
}

func TestSuccessorIsKnownAfterRemoval(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		o := h.own(replica.Op{})
		h.AppliedTxn(firstIndex+1, firstTerm, replica.State{Desc: withLearner(whole().Desc)}, nil)
		h.SetLeader(firstTerm+1, 2)
		h.Stop(errors.New("removed"), nil)
		if store, err := o.AwaitSuccessor(t.Context()); store != 2 || err != nil {
			t.Errorf("got %v, %v", store, err)
		}
	})
}

func TestNewLeaderWaitsForItsFirstEntry(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		h.SetLeader(firstTerm+1, 1)
		waiter := h.visit(t.Context(), replica.Op{})
		h.Applied(firstIndex+1, firstTerm)
		waiter.is(t, "waiting")
		h.Applied(firstIndex+2, firstTerm+1)
		waiter.is(t, "ok")
	})
}

func TestWaitForALeaderIsBounded(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		h.SetLeader(firstTerm+1, 0)
		waiter := h.visit(context.Background(), replica.Op{})
		waiter.is(t, "waiting")
		time.Sleep(3 * time.Second)
		waiter.is(t, notLeader)
	})
}

func TestOpenMergeAdmitsOnlyItsResumer(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		merging := whole()
		merging.Merge = &replica.Merge{ID: 9}
		h.AppliedTxn(firstIndex+1, firstTerm, merging, nil)
		waiter := h.visit(t.Context(), replica.Op{})
		if !h.Abandoned() {
			t.Error("a merge with no owner is not abandoned")
		}
		resumer := h.own(replica.Op{ResumesMerge: true})
		if h.Abandoned() {
			t.Error("a merge with an owner is abandoned")
		}
		resumer.Release()
		waiter.is(t, "waiting")
		h.AppliedTxn(firstIndex+2, firstTerm, whole(), nil)
		waiter.is(t, "ok")
	})
}

func TestLimits(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		h.visit(t.Context(), replica.Op{Reason: "r", Details: strings.Repeat("d", 1024)}).is(t, "invalid change")
		h.own(replica.Op{})
		for range 1023 {
			go func() { _, _ = h.Acquire(t.Context(), replica.Op{}) }()
		}
		synctest.Wait()
		h.visit(t.Context(), replica.Op{}).is(t, "waiting")
		h.visit(t.Context(), replica.Op{}).is(t, busy)
	})
}
