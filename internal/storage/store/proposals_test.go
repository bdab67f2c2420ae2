package store

import (
	"errors"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/budget"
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

// proposed returns proposals of term 2 at these indexes.
func proposed(indexes ...uint64) (p proposals, batches []*writeBatch) {
	for _, index := range indexes {
		b := newWriteBatch(new(admission), nil)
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
	q := writeQueue{stalled: never}
	q.admission.init(4*entryBytes, semaphore.NewWeighted(4*entryBytes), budget.New(1))
	for n, want := range []int{0, 1, 0} {
		cost, err := q.admission.acquire(t.Context(), entryBytes/2-commandCost)
		if err != nil {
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
	if !q.admission.own.TryAcquire(4*entryBytes) || !q.admission.store.TryAcquire(4*entryBytes) {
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
		write, _, _ := writes.add(&wire.Command{}, cost{})
		read, _ := reads.join(need{})
		if write != nil || read != nil {
			t.Errorf("stalled=%v: it took a request that nothing would answer", stalled)
		}
	}
}
