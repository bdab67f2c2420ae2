package store

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// entryBytes is the cost at which an entry takes no more commands.
const entryBytes = 1 << 20

// writeQueue is a range's writes that are not yet proposed. Any goroutine adds to it,
// and the loop takes from it.
type writeQueue struct {
	budget  budget
	stalled func() bool // Asked under mu, so that nothing is added once the loop has shed.

	mu        sync.Mutex
	batches   []*writeBatch
	closed    bool
	nextBytes int // A guess at the size of the next entry.
}

// add copies cmd straight into the entry that will carry it, as command i. The batch
// takes over cost, which the caller has acquired. It is nil if the queue refuses cmd.
// first says that the queue was empty, so the loop must be told.
func (q *writeQueue) add(cmd *wire.Command, cost int64) (b *writeBatch, i int, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.stalled() {
		return nil, 0, false
	}
	first = len(q.batches) == 0
	if first || q.batches[len(q.batches)-1].cost+cost > entryBytes {
		q.batches = append(q.batches, newWriteBatch(&q.budget, make([]byte, 0, q.nextBytes)))
	}
	b = q.batches[len(q.batches)-1]
	b.data = cmd.AppendTo(b.data)
	b.cost += cost
	b.commands++
	b.holders.Add(1)
	return b, b.commands - 1, first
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

// close refuses all further writes. Those in the queue must still be taken.
func (q *writeQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}

// budget bounds the writes that are accepted and not yet applied.
type budget struct{ own, store *semaphore.Weighted }

// acquire takes the range's own share first, so that the writes of a stuck range do
// not wait in the store's queue, ahead of those of other ranges.
func (b *budget) acquire(ctx context.Context, cost int64) error {
	if err := b.own.Acquire(ctx, cost); err != nil {
		return err
	}
	err := b.store.Acquire(ctx, cost)
	if err != nil {
		b.own.Release(cost)
	}
	return err
}

func (b *budget) release(cost int64) {
	b.store.Release(cost)
	b.own.Release(cost)
}

// writeBatch is the commands of one entry, and their callers. It passes from the queue
// to the loop, and then to the worker that applies it. Whichever has it finishes it.
type writeBatch struct {
	data     []byte // An encoded wire.Entry, until it is proposed.
	commands int
	cost     int64
	budget   *budget
	at       raftgroup.EntryID // Where it was proposed.
	wave     *wave
	holders  atomic.Int32 // The callers that wait, and one more until it has finished.

	done    chan struct{} // Closing it passes the rest to the callers.
	results []apply.Result
	err     error // Stands for every result.
}

func newWriteBatch(budget *budget, data []byte) *writeBatch {
	b := &writeBatch{data: data, budget: budget, done: make(chan struct{})}
	b.holders.Store(1)
	return b
}

func (b *writeBatch) finish(err error) {
	b.err = err
	close(b.done)
	b.budget.release(b.cost)
	b.letGo()
}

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
