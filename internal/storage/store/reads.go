package store

import (
	"slices"
	"sync"

	"github.com/rangekit/rangekit/replica/raftgroup"
)

// maxConfirming is how many batches of reads may wait for the quorum at once.
// Further reads gather behind them.
const maxConfirming = 256

// readBatch is the reads that share one confirmation of the leadership.
type readBatch struct {
	read raftgroup.Read
	wave *wave
	done chan struct{} // Closing it passes err to the callers.
	err  error
}

func (b *readBatch) finish(err error) {
	b.err = err
	close(b.done)
	b.wave.leave()
}

// readQueue is a range's reads that are not yet sent for confirmation. Any goroutine
// joins it, and the loop takes from it.
type readQueue struct {
	stalled func() bool // Asked under mu, so that nothing is added once the loop has shed.

	mu     sync.Mutex
	next   *readBatch
	closed bool
}

// join returns the batch that a read is to wait for, or nil if the queue refuses it.
// first says that the batch is new, so the loop must be told.
func (q *readQueue) join() (b *readBatch, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil && !q.closed && !q.stalled() {
		q.next = &readBatch{done: make(chan struct{})}
		first = true
	}
	return q.next, first
}

func (q *readQueue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.next == nil
}

func (q *readQueue) take() *readBatch {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.next
	q.next = nil
	return b
}

// close refuses all further batches. The one in the queue must still be taken.
func (q *readQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}

// reads is the batches that wait for the quorum, or for the disk to have the writes that
// they must see, oldest first. The loop owns it.
type reads struct{ batches []*readBatch }

// confirmer is what reads needs of a raftgroup.Driver.
type confirmer interface {
	Confirmed(raftgroup.Read) bool
	Lost(raftgroup.Read) bool
}

func (r *reads) empty() bool { return len(r.batches) == 0 }

func (r *reads) full() bool { return len(r.batches) >= maxConfirming }

func (r *reads) add(b *readBatch) { r.batches = append(r.batches, b) }

// settle lets the reads go ahead that are confirmed and need no write after the index
// visible. It fails those of a leadership that has ended, with the error that lost makes.
func (r *reads) settle(c confirmer, visible uint64, lost func() error) {
	for !r.empty() {
		switch b := r.batches[0]; {
		case c.Lost(b.read):
			b.finish(lost())
		case b.read.Index <= visible && c.Confirmed(b.read):
			b.finish(nil)
		default:
			return
		}
		r.batches = slices.Delete(r.batches, 0, 1)
	}
}

func (r *reads) fail(err error) {
	for _, b := range r.batches {
		b.finish(err)
	}
	r.batches = nil
}
