package store

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/budget"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

func (b *readBatch) String() string { return outcome(b.done, &b.err) }

// quorum has confirmed the reads up to one index, and lost those up to another.
type quorum struct{ confirmed, lost uint64 }

func (q quorum) Confirmed(r raftgroup.Read) bool { return r.Index <= q.confirmed }
func (q quorum) Lost(r raftgroup.Read) bool      { return r.Index <= q.lost }

func TestReadNeedsBothTheQuorumAndTheDisk(t *testing.T) {
	for _, c := range []struct {
		quorum  quorum
		visible uint64
		want    string // Of the reads at 5 and 6.
	}{
		{quorum{}, 9, "[waits waits]"},
		{quorum{confirmed: 9}, 4, "[waits waits]"},
		{quorum{confirmed: 9}, 5, "[ok waits]"},
		{quorum{confirmed: 5}, 9, "[ok waits]"},
		{quorum{confirmed: 9, lost: 5}, 9, "[lost ok]"},
	} {
		var r reads
		var batches []*readBatch
		for _, index := range []uint64{5, 6} {
			b := &readBatch{flushed: true, read: raftgroup.Read{Index: index}, done: make(chan struct{})}
			r.add(b)
			batches = append(batches, b)
		}
		r.settle(c.quorum, 9, c.visible, lost)
		if got := fmt.Sprint(batches); got != c.want {
			t.Errorf("%+v, visible to %d: got %s, want %s", c.quorum, c.visible, got, c.want)
		}
	}
}

func TestReadOfOneKeyNeedsNoFlush(t *testing.T) {
	var r reads
	var batches []*readBatch
	for i, flushed := range []bool{true, false, false} {
		b := &readBatch{flushed: flushed, budget: budget.New(1), read: raftgroup.Read{Index: uint64(5 + i)}, done: make(chan struct{})}
		r.add(b)
		batches = append(batches, b)
	}
	r.settle(quorum{confirmed: 9}, 6, 4, lost)
	if got := fmt.Sprint(batches); got != "[waits ok waits]" || !r.awaitFlush(4) || r.awaitFlush(5) {
		t.Errorf("got %s, and a flush is awaited: %v", got, r.awaitFlush(4))
	}
}

// A read that joined a confirmation already under way could miss a later leader's write.
func TestReadNeverJoinsABatchThatWasTaken(t *testing.T) {
	q := readQueue{stalled: never}
	a, first := q.join(need{})
	b, second := q.join(need{})
	taken := q.take()
	c, third := q.join(need{})
	if a != b || len(taken) != 1 || taken[0] != a || c == a || !first || second || !third {
		t.Errorf("got %p %v, %p %v, %p %v", a, first, b, second, c, third)
	}
}

func TestReadOfOneKeyJoinsNoBatchThatWaitsForAFlush(t *testing.T) {
	q := readQueue{stalled: never}
	scan, _ := q.join(need{flushed: true})
	get, _ := q.join(need{})
	if get == scan || get.flushed || !scan.flushed {
		t.Errorf("got %+v and %+v", *scan, *get)
	}
}

func TestWaveHoldsTheNextUntilItEndsOrTimesOut(t *testing.T) {
	for ends, want := range map[bool]time.Duration{true: 0, false: waveWait} {
		synctest.Test(t, func(t *testing.T) {
			bell, m := base.NewBell(), new(member)
			w := newWaves(bell)
			w.startRound()
			if !w.admit(m) {
				t.Fatal("a request waited with nothing under way")
			}
			first, began := w.join(1), time.Now()
			w.startRound()
			if w.admit(m) {
				t.Fatal("a request went in the middle of a wave")
			}
			if ends {
				first.leave()
			}
			<-bell
			if released := w.startRound(); len(released) != 1 || !w.admit(m) || time.Since(began) != want {
				t.Errorf("ends=%v: it released %d after %v", ends, len(released), time.Since(began))
			}
		})
	}
}
