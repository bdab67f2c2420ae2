package store

import (
	"slices"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/storage/budget"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// maxConfirming is how many batches of reads may wait for the quorum at once.
// Further reads gather behind them.
const maxConfirming = 256

// need is what reads ask of a replica, besides any confirmation of its leadership.
type need struct {
	flushed bool   // The disk must have the writes that they must see.
	index   uint64 // Of a local read: see Basis.
}

// readBatch is the reads that have one need, and share any confirmation.
type readBatch struct {
	need
	read   raftgroup.Read
	began  time.Time
	budget *budget.Budget
	wave   *wave
	done   chan struct{} // Closing it passes err to the callers.
	err    error
}

func (b *readBatch) finish(err error) {
	b.err = err
	close(b.done)
	if err == nil && !b.flushed {
		b.budget.Note(budget.Read, b.began)
	}
	b.wave.leave()
}

// readQueue is a range's reads that are not yet sent for confirmation. Any goroutine
// joins it, and the loop takes from it.
type readQueue struct {
	budget  *budget.Budget // Is told how long reads wait.
	stalled func() bool    // Asked under mu, so that nothing is added once the loop has shed.

	mu     sync.Mutex
	next   []*readBatch // At most one for each need.
	closed bool
}

// join returns the batch that a read is to wait for, or nil if the queue refuses it.
// first says that the batch is new, so the loop must be told.
func (q *readQueue) join(n need) (b *readBatch, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range q.next {
		if b.need == n {
			return b, false
		}
	}
	if q.closed || q.stalled() {
		return nil, false
	}
	b = &readBatch{need: n, began: time.Now(), budget: q.budget, done: make(chan struct{})}
	q.next = append(q.next, b)
	return b, true
}

func (q *readQueue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.next) == 0
}

func (q *readQueue) take() []*readBatch {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.next
	q.next = nil
	return taken
}

// close refuses all further batches. Those in the queue must still be taken.
func (q *readQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}

// reads is the batches that wait for the quorum, or for the writes that they must see,
// oldest first. The loop owns it.
type reads struct{ batches []*readBatch }

// confirmer is what reads needs of a raftgroup.Driver.
type confirmer interface {
	Confirmed(raftgroup.Read) bool
	Lost(raftgroup.Read) bool
}

func (r *reads) empty() bool { return len(r.batches) == 0 }

func (r *reads) full() bool { return len(r.batches) >= maxConfirming }

func (r *reads) add(batches ...*readBatch) { r.batches = append(r.batches, batches...) }

// awaitFlush reports whether any needs the disk to have a write after the index visible.
func (r *reads) awaitFlush(visible uint64) bool {
	return slices.ContainsFunc(r.batches, func(b *readBatch) bool { return b.flushed && b.read.Index > visible })
}

// settle lets the reads go ahead that are confirmed and need no write after the index applied,
// or on the disk after visible. It fails those of a leadership that has ended, with the error that lost makes.
func (r *reads) settle(c confirmer, applied, visible uint64, lost func() error) {
	r.batches = slices.DeleteFunc(r.batches, func(b *readBatch) (ended bool) {
		reached := b.read.Index <= visible || !b.flushed && b.read.Index <= applied
		switch {
		case c.Lost(b.read):
			b.finish(lost())
		case reached && c.Confirmed(b.read):
			b.finish(nil)
		default:
			return false
		}
		return true
	})
}

// trim fails the batches past maxConfirming.
func (r *reads) trim(refusal func() error) {
	kept := min(len(r.batches), maxConfirming)
	for _, b := range r.batches[kept:] {
		b.finish(refusal())
	}
	r.batches = slices.Delete(r.batches, kept, len(r.batches))
}

func (r *reads) fail(err error) {
	for _, b := range r.batches {
		b.finish(err)
	}
	r.batches = nil
}
