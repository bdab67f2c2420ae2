package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/budget"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// entryBytes is the cost at which an entry takes no more commands.
const entryBytes = 1 << 20

// writeQueue is a range's writes that are not yet proposed. Any goroutine adds to it,
// and the loop takes from it.
type writeQueue struct {
	admission admission
	stalled   func() bool // Asked under mu, so that nothing is added once the loop has shed.

	mu        sync.Mutex
	batches   []*writeBatch
	closed    bool
	nextBytes int // A guess at the size of the next entry.
}

// add copies cmd straight into the entry that will carry it, as command i. The batch
// takes over c, which the caller has acquired. It is nil if the queue refuses cmd.
// first says that the queue was empty, so the loop must be told.
func (q *writeQueue) add(cmd *wire.Command, c cost) (b *writeBatch, i int, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.stalled() {
		return nil, 0, false
	}
	first = len(q.batches) == 0
	if first || !q.batches[len(q.batches)-1].takes(c) {
		q.batches = append(q.batches, newWriteBatch(&q.admission, make([]byte, 0, q.nextBytes)))
	}
	b = q.batches[len(q.batches)-1]
	b.data = cmd.AppendTo(b.data)
	b.hold(c)
	b.commands++
	return b, b.commands - 1, first
}

// addBulk queues a whole entry of background work, as add does a command.
func (q *writeQueue) addBulk(entry []byte, c cost) *writeBatch {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.stalled() {
		return nil
	}
	b := newWriteBatch(&q.admission, entry)
	b.bulk = true
	b.hold(c)
	q.batches = append(q.batches, b)
	return b
}

func (q *writeQueue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.batches) == 0
}

func (q *writeQueue) take() []*writeBatch {
	const mostGuess = 64 << 10
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.batches
	q.batches = nil
	if len(taken) > 0 {
		q.nextBytes = min(max(len(taken[0].data)*9/8+16, q.nextBytes*3/4), mostGuess)
	}
	return taken
}

// putBack returns batches that were taken, and may not be proposed yet.
func (q *writeQueue) putBack(batches []*writeBatch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.batches = slices.Concat(batches, q.batches)
}

// yieldStore is writeBatch.yieldStore for all that are queued.
func (q *writeQueue) yieldStore() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range q.batches {
		b.yieldStore()
	}
}

// close refuses all further writes. Those in the queue must still be taken.
func (q *writeQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}

// writeBatch is the commands of one entry, and their callers. It passes from the queue
// to the loop, and then to the worker that applies it. Whichever has it finishes it,
// and so does the loop if that worker is stuck.
type writeBatch struct {
	data     []byte // An encoded wire.Entry, until it is proposed.
	bytes    int    // Its length, once it is.
	commands int
	bulk     bool // It is background work, and takes no commands.
	began    time.Time
	at       raftgroup.EntryID // Where it was proposed.
	wave     *wave
	holders  atomic.Int32 // The callers that wait, and one more until it has finished.

	admission *admission
	ownCost   int64
	storeCost atomic.Int64 // Zero once it has been released.
	finished  atomic.Bool

	done    chan struct{} // Closing it passes the rest to the callers.
	results []apply.Result
	err     error // Stands for every result.
}

func newWriteBatch(a *admission, data []byte) *writeBatch {
	b := &writeBatch{data: data, began: time.Now(), admission: a, done: make(chan struct{})}
	b.holders.Store(1)
	return b
}

// takes reports whether it has room for a command of this cost.
func (b *writeBatch) takes(c cost) bool { return !b.bulk && b.ownCost+c.own <= entryBytes }

// hold adds a caller, and takes over its cost.
func (b *writeBatch) hold(c cost) {
	b.ownCost += c.own
	b.storeCost.Add(c.store)
	b.holders.Add(1)
}

// finish answers the callers, unless that has been done.
func (b *writeBatch) finish(err error) {
	if b.finished.Swap(true) {
		return
	}
	b.err = err
	close(b.done)
	if err == nil && !b.bulk {
		b.admission.budget.Note(budget.Write, b.began)
	}
	b.admission.release(cost{own: b.ownCost, store: b.storeCost.Swap(0)})
	b.letGo()
}

// yieldStore gives back the batch's share of the store's budget, since it now waits for a state machine.
func (b *writeBatch) yieldStore() { b.admission.release(cost{store: b.storeCost.Swap(0)}) }

// wait is called once by each of the batch's callers.
func (b *writeBatch) wait(ctx context.Context, id rangedesc.RangeID) error {
	defer b.letGo()
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return errs.Classify(base.ErrAmbiguous, errs.Wrapf(ctx.Err(), "the write to %v was not seen to commit", id))
	}
}

// letGo ends the batch's part in its wave once its callers have woken too, so that
// what they send next is in time for the next wave.
func (b *writeBatch) letGo() {
	if b.holders.Add(-1) == 0 {
		b.wave.leave()
	}
}
