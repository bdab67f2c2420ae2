package store

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

var errLost = errors.New("lost")

func lost() error { return errLost }

func never() bool { return false }

// outcome says how a batch has ended.
func outcome(done chan struct{}, err *error) string {
	select {
	case <-done:
	default:
		return "waits"
	}
	if *err == nil {
		return "ok"
	}
	return (*err).Error()
}

func (b *writeBatch) String() string { return outcome(b.done, &b.err) }

func newBudget(own, store int64) budget {
	return budget{own: semaphore.NewWeighted(own), store: semaphore.NewWeighted(store)}
}

// proposed returns proposals of term 2 at these indexes.
func proposed(indexes ...uint64) (p proposals, batches []*writeBatch) {
	for _, index := range indexes {
		b := newWriteBatch(new(newBudget(1, 1)), nil)
		p.add(b, raftgroup.EntryID{Index: index, Term: 2})
		batches = append(batches, b)
	}
	return p, batches
}

func TestCommittedEntryDecidesProposals(t *testing.T) {
	for name, c := range map[string]struct {
		committed raftgroup.EntryID
		want      [3]string // Of those at 5, 6 and 7.
	}{
		"an earlier entry":            {raftgroup.EntryID{Index: 4, Term: 2}, [3]string{"waits", "waits", "waits"}},
		"the first":                   {raftgroup.EntryID{Index: 5, Term: 2}, [3]string{"claimed", "waits", "waits"}},
		"an older one in its place":   {raftgroup.EntryID{Index: 5, Term: 1}, [3]string{"lost", "waits", "waits"}},
		"an earlier one, a term late": {raftgroup.EntryID{Index: 4, Term: 3}, [3]string{"lost", "lost", "lost"}},
	} {
		p, batches := proposed(5, 6, 7)
		claimed := p.claim(c.committed, lost)
		for i, b := range batches {
			got := b.String()
			if b == claimed {
				got = "claimed"
			}
			if got != c.want[i] {
				t.Errorf("%s: proposal %d: got %q, want %q", name, i, got, c.want[i])
			}
		}
	}
}

func TestProposalsThatArePutBackComeFirst(t *testing.T) {
	p, batches := proposed(5, 6)
	first := p.claim(batches[0].at, lost)
	p.putBack([]*writeBatch{nil, first})
	if p.claim(batches[0].at, lost) != first || p.claim(batches[1].at, lost) != batches[1] || !p.empty() {
		t.Errorf("got %v", batches)
	}
}

func TestAbandonedProposalsAreAmbiguous(t *testing.T) {
	p, batches := proposed(5)
	p.abandon(base.ErrNotLeader)
	if err := batches[0].err; !errors.Is(err, base.ErrAmbiguous) || errors.Is(err, base.ErrNotLeader) || !p.empty() {
		t.Errorf("got %v, which a client may send again", err)
	}
}

func TestWritesShareAnEntryUntilItIsFull(t *testing.T) {
	q := writeQueue{budget: newBudget(4*entryBytes, 4*entryBytes), stalled: never}
	for n, want := range []int{0, 1, 0} {
		const cost = entryBytes / 2
		if err := q.budget.acquire(t.Context(), cost); err != nil {
			t.Fatal(err)
		}
		if _, i, first := q.add(&wire.Command{Payload: []byte{byte(n)}}, cost); i != want || first != (n == 0) {
			t.Errorf("write %d is command %d, first=%v", n, i, first)
		}
	}
	batches := q.take()
	var entry wire.Entry
	if err := entry.Unmarshal(batches[0].data); err != nil || len(batches) != 2 || len(entry.Commands) != 2 || !q.empty() {
		t.Fatalf("got %d entries, the first %+v: %v", len(batches), entry, err)
	}
	for _, b := range batches {
		b.finish(nil)
	}
	if !q.budget.own.TryAcquire(4*entryBytes) || !q.budget.store.TryAcquire(4*entryBytes) {
		t.Error("the budget was not given back")
	}
}

func TestQueuesRefuseWhenClosedOrStalled(t *testing.T) {
	for _, stalled := range []bool{false, true} {
		writes, reads := writeQueue{stalled: func() bool { return stalled }}, readQueue{stalled: func() bool { return stalled }}
		if !stalled {
			writes.close()
			reads.close()
		}
		write, _, _ := writes.add(&wire.Command{}, 0)
		read, _ := reads.join()
		if write != nil || read != nil {
			t.Errorf("stalled=%v: it took a request that nothing would answer", stalled)
		}
	}
}

func TestStuckRangeLeavesTheStoresBudgetToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := newBudget(5, 8)
		other := budget{own: semaphore.NewWeighted(5), store: stuck.store}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range 2 {
			go func() { _ = stuck.acquire(ctx, 5) }() // The second waits for the first.
		}
		synctest.Wait()
		if err := other.acquire(ctx, 3); err != nil {
			t.Errorf("the other range waited behind it: %v", err)
		}
		if other.acquire(ctx, 2) == nil || !other.own.TryAcquire(2) {
			t.Error("it went past the store's budget, or kept its own share")
		}
	})
}
