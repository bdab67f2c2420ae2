package store

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// Barrier returns once the disk has all that was committed before the call, which a
// quorum confirms.
func (r *Range) Barrier(ctx context.Context) error { return r.StartBarrier()(ctx) }

// StartBarrier is Barrier in two halves, so that one goroutine can wait on many.
func (r *Range) StartBarrier() (wait func(context.Context) error) {
	b := r.join(&r.reads, need{flushed: true})
	return func(ctx context.Context) error { return r.awaitReads(ctx, b) }
}

// FlushAhead is for a leader that is about to propose a transaction. That holds up all later
// writes until the earlier ones are flushed, so most of them had better be by then.
func (r *Range) FlushAhead(ctx context.Context) {
	const little, tries = 1 << 20, 2 // More gathers during each flush, but less each time.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for range tries {
		data := r.unflushed.Load()
		if data == nil || data.Published() <= little || r.Barrier(ctx) != nil {
			return
		}
	}
}

// ReadIndex returns an index that covers all that was committed before the call, which a quorum
// confirms. The follower on a store is helped to apply that far.
func (r *Range) ReadIndex(ctx context.Context, follower rangedesc.StoreID) (uint64, error) {
	b := r.join(&r.reads, need{})
	if err := r.awaitReads(ctx, b); err != nil {
		return 0, err
	}
	r.post(func(m *member) { m.driver.ShareCommit(follower) })
	return b.read.Index, nil
}

// join returns the batch in one of the replica's queues that a read is to wait for, or nil if
// the replica refuses.
func (r *Range) join(q *readQueue, n need) *readBatch {
	b, first := q.join(n)
	if first {
		r.poke()
	}
	return b
}

func (r *Range) awaitReads(ctx context.Context, b *readBatch) error {
	if b == nil {
		return r.refusal()
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
	}
	select {
	case <-b.done: // Among many barriers, it may have passed long ago.
		return b.err
	default:
		return errs.Classify(base.ErrUnavailable, errs.Wrapf(ctx.Err(), "%v did not confirm its leader", r.id))
	}
}

// confirmReads asks the quorum on behalf of the reads that are queued.
func (m *member) confirmReads() {
	queue, waves := &m.handle.reads, &m.loop.readWaves
	if !m.driver.Leading() {
		m.dropReads()
		return
	}
	m.settleReads()
	if m.loop.writeWaves.crowded() {
		waves = &m.loop.writeWaves
	}
	if queue.empty() || m.reads.full() || !waves.admit(m) {
		return
	}
	batches := queue.take()
	read, _ := m.driver.StartRead() // If it has just lost the leadership, the read is Lost.
	for _, b := range batches {
		b.read = read
		if !b.flushed { // A flush takes longer than a wave.
			b.wave = waves.join(0)
		}
	}
	m.reads.add(batches...)
	m.settleReads() // A lone voter needs no answer.
}

func (m *member) settleReads() {
	if m.writing {
		return
	}
	u := &m.unflushed
	if !m.reads.empty() {
		m.reads.settle(m.driver, u.applied, u.visible, m.handle.refusal)
	}
	if !m.localReads.empty() {
		m.localReads.settle(unconfirmed{}, u.applied, u.visible, nil)
	}
}

// dropReads sends every read elsewhere.
func (m *member) dropReads() {
	m.reads.add(m.handle.reads.take()...)
	if !m.reads.empty() {
		m.reads.fail(m.handle.refusal())
	}
}
