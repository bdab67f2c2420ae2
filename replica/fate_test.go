package replica_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/replica"
)

const (
	ambiguous = "outcome unknown"
	notLeader = "not the leader"
	timedOut  = "context deadline exceeded"
)

func bump(ctx context.Context, o *replica.Owner, decides bool) *call {
	return start(func() error { return o.Reconfigure(ctx, o.Status().Desc.Bump(), decides) })
}

func TestFate(t *testing.T) {
	const index, term = firstIndex + 1, firstTerm // Of the entry in flight.
	listed := func(h *host) {
		_, state := h.last()
		h.Restored(index+5, term+1, state)
	}
	for _, c := range []struct {
		name    string
		decides bool
		event   func(*host)
		want    string
	}{
		{"applied", true, (*host).applyLast, "ok"},
		{"applied under the next leader", true, func(h *host) { h.SetLeader(term+1, 2); h.applyLast() }, "ok"},
		{"rejected", true, func(h *host) { h.AppliedTxn(index, term, whole(), replica.ErrBusy) }, "range is busy"},
		{"an earlier entry", true, func(h *host) { h.Applied(index-1, term) }, "waiting"},
		{"a new leader alone", true, func(h *host) { h.SetLeader(term+1, 2) }, "waiting"},
		{"Raft put an empty entry there", true, func(h *host) { h.Applied(index, term) }, notLeader},
		{"a later term below its index", true, func(h *host) { h.Applied(index-1, term+1) }, notLeader},
		{"another transaction at its index", true, func(h *host) { h.AppliedTxn(index, term+1, whole(), nil) }, notLeader},
		{"a snapshot that lists it", true, listed, "ok"},
		{"a later snapshot that does not", true, func(h *host) { h.Restored(index+5, term+1, whole()) }, notLeader},
		{"a snapshot from before it", true, func(h *host) { h.Restored(index-1, term, whole()) }, ambiguous},
		{"a snapshot that may have forgotten it", true, func(h *host) { h.Restored(index+50, term+1, decideMany(h.t, whole(), 33)) }, ambiguous},
		{"a snapshot, with no ID to look up", false, listed, ambiguous},
		{"stopped", true, func(h *host) { h.Stop(errors.New("closed"), nil) }, ambiguous},
		{"stopped for no reason", true, func(h *host) { h.Stop(nil, nil) }, ambiguous},
		{"no leader for a while", true, func(h *host) { h.SetLeader(term, 0); time.Sleep(3 * time.Second) }, ambiguous},
	} {
		t.Run(c.name, func(t *testing.T) {
			withHost(t, func(t *testing.T, h *host) {
				o := h.own(replica.Op{})
				commit := bump(t.Context(), o, c.decides)
				c.event(h)
				commit.is(t, c.want)
				if got, want := h.Status().InDoubt == o.ID(), c.decides && (c.want == "waiting" || c.want == ambiguous); got != want {
					t.Errorf("in doubt: got %v, want %v", got, want)
				}
			})
		})
	}
}

func TestTimeoutProvesNothing(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		first := h.own(replica.Op{})
		commit := bump(ctx, first, true)
		time.Sleep(time.Minute)
		commit.is(t, ambiguous+", "+timedOut)
		first.Release()

		// The entry outlives its owner, and the next one waits for its fate.
		second := h.own(replica.Op{})
		settle := start(func() error {
			_, err := second.Settle(t.Context())
			return err
		})
		commit = bump(t.Context(), second, true)
		settle.is(t, "waiting")
		commit.is(t, "waiting")
		h.applyLast()
		commit.is(t, "descriptor changed")
		settle.is(t, "ok")
		if len(h.entries) != 1 || !h.Status().HasDecided(first.ID()) {
			t.Errorf("%d entries, and decided %v", len(h.entries), h.Status().Decided)
		}
	})
}

func TestFateBeforeProposeReturns(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		o := h.own(replica.Op{})
		h.proposed = func() error { h.applyLast(); return nil }
		bump(t.Context(), o, true).is(t, "ok")
		h.proposed = func() error { h.Applied(firstIndex+2, firstTerm); return nil }
		bump(t.Context(), o, true).is(t, notLeader)

		// A refusal leaves nothing in flight.
		h.proposed = func() error { return replica.ErrBusy }
		bump(t.Context(), o, true).is(t, "range is busy")
		h.proposed = func() error { h.applyLast(); return nil }
		bump(t.Context(), o, true).is(t, "ok")
	})
}

func TestDoubtEndsOnLeadingAgain(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		commit := bump(t.Context(), h.own(replica.Op{}), true)
		h.SetLeader(firstTerm+1, 2)
		h.Restored(firstIndex, firstTerm, whole())
		commit.is(t, ambiguous)
		h.SetLeader(firstTerm+2, 1)
		h.Applied(firstIndex+1, firstTerm+2)
		if op := h.Status().InDoubt; op != 0 {
			t.Errorf("operation %d is still in doubt", op)
		}
	})
}

func TestEntryCarriesTheOperation(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		bump(t.Context(), h.own(replica.Op{ID: 7, Reason: "repair", Details: "s3 is dead"}), true)
		if txn, _ := h.last(); txn.Op != 7 || txn.Reason != "repair" || txn.Details != "s3 is dead" || txn.Time != time.Now().UnixNano() {
			t.Errorf("got %+v", txn)
		}
		if _, err := replica.DecodeTxn(&raftpb.Entry{Data: h.entries[0].GetData()[:9]}); err == nil {
			t.Error("an entry that is cut short decodes")
		}
	})
}

func TestOnlyFreezeAndThawNeedNoOwner(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		h.own(replica.Op{})
		h.proposed = func() error { h.applyLast(); return nil }
		commit := func(kind replica.Kind) *call {
			return start(func() error { return h.Commit(t.Context(), replica.Txn{Kind: kind, Generation: 1, MergeID: 9}) })
		}
		commit(replica.MarkManual).is(t, "invalid change")
		commit(replica.Freeze).is(t, "ok")
		commit(replica.Thaw).is(t, "ok")
		commit(replica.Thaw).is(t, "ok")
		commit(replica.Freeze).is(t, "descriptor changed")
		if len(h.entries) != 2 {
			t.Errorf("%d entries, and only two did anything", len(h.entries))
		}
	})
}
