package store

import (
	"context"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// ingestCost is what an imported byte counts as in the budget. A snapshot's is read or written
// once. This one goes to the journal too, and while the store serves, through a memtable and a compaction.
const ingestCost = 4

// Ingest has every replica import a sealed block, whose keys are in span. It is safe to repeat.
func (r *Range) Ingest(ctx context.Context, span rangedesc.Span, sealed []byte) error {
	if desc := r.Status().Desc; desc.Span.Contains(span.Start) && !desc.Span.Covers(span) {
		return apply.SpansRanges(span, desc) // Applying it would say the same, after much work.
	}
	// The wait comes before the log, where it would hold up the range's other writes.
	if err := r.store.budget.Spend(ctx, ingestCost*block.UnsealedBytes(sealed)); err != nil {
		return errs.Classify(base.ErrUnavailable, errs.Wrapf(err, "waiting for the requests of %v", r.store.ID()))
	}
	cost, err := r.admitWrite(ctx, len(sealed))
	if err != nil {
		return err
	}
	b := r.writes.addBulk(wire.Encode(&wire.Entry{Ingest: sealed}), cost)
	if b == nil {
		r.writes.admission.release(cost)
		return r.refusal()
	}
	r.poke()
	return b.wait(ctx, r.id)
}

func isIngest(e *raftpb.Entry) bool {
	return e.GetType() == raftpb.EntryNormal && wire.IsIngest(e.GetData())
}

// applyIngest has a worker apply the next entry, which is an import's.
func (m *member) applyIngest() {
	s, entry, observer := m.loop.store, m.driver.Next(), m.observer()
	x := &apply.Ingest{Desc: *m.desc(), Frozen: m.driver.State().FrozenBy != 0, Applied: m.applied}
	caller := m.claim(raftgroup.IDOf(entry))
	m.proposals.lend([]*writeBatch{caller})
	m.applying, m.flushing = true, true
	began := time.Now()
	m.loop.workers.give(m.handle, &job{
		long: true,
		work: func(*apply.Applier) error {
			if caller == nil { // A follower has not yet paid. If it must wait, its leader slows down.
				_ = s.budget.Spend(s.ctx, ingestCost*len(entry.GetData())) // It fails only as the store stops.
			}
			err := x.Run(s.ctx, s.engine, entry)
			answer := x.Refused
			if err != nil {
				answer = haltedOn(err)
			} else if observer != nil && observer.WantsWrites() {
				observer.Wrote(x.Written)
			}
			if caller != nil {
				caller.finish(answer)
			}
			return err
		},
		ended: func() { m.endIngest(x, time.Since(began)) },
	})
}

func (m *member) endIngest(x *apply.Ingest, took time.Duration) {
	m.applying, m.flushing = false, false
	m.stall.endFlush()
	m.proposals.putBack(nil)
	if m.stopped() {
		return
	}
	m.setStored(x.Applied)
	m.driver.NoteApplyTime(1, took)
	m.driver.AppliedCommands(1)
	m.settleReads()
}
