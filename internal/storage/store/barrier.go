package store

import (
	"context"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
)

// Barrier returns once the disk has all that was committed before the call, which a
// quorum confirms.
func (r *Range) Barrier(ctx context.Context) error { return r.StartBarrier()(ctx) }

// StartBarrier is Barrier in two halves, so that one goroutine can wait on many.
func (r *Range) StartBarrier() (wait func(context.Context) error) {
	b, first := r.reads.join()
	if first {
		r.poke()
	}
	return func(ctx context.Context) error {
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
}

// confirmReads asks the quorum on behalf of the reads that are queued.
func (m *member) confirmReads() {
	queue, waves := &m.handle.reads, &m.loop.readWaves
	if !m.driver.Leading() {
		m.dropReads()
		return
	}
	m.settleReads()
	if queue.empty() || m.reads.full() || !waves.admit(m) {
		return
	}
	b := queue.take()
	b.wave = waves.join()
	b.read, _ = m.driver.StartRead() // If it has just lost the leadership, the read is Lost.
	m.reads.add(b)
	m.settleReads() // A lone voter needs no answer.
}

func (m *member) settleReads() {
	if !m.reads.empty() && !m.writing {
		m.reads.settle(m.driver, m.unflushed.visible, m.handle.refusal)
	}
}

// dropReads sends every read elsewhere.
func (m *member) dropReads() {
	if b := m.handle.reads.take(); b != nil {
		m.reads.add(b)
	}
	if !m.reads.empty() {
		m.reads.fail(m.handle.refusal())
	}
}
