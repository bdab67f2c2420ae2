package store

import (
	"cmp"
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// A local read runs on any replica. It needs no quorum here: it is stale, or has its index
// from the leader. It still passes through the loop, since only that knows when the disk has
// the data that the replica's status speaks of.

// localWait is how long a local read waits for its replica to catch up, before it is sent to another.
const localWait = time.Second

func (r *Range) awaitLocal(ctx context.Context, n need) error {
	b := r.join(&r.localReads, n)
	if b == nil {
		return r.refusal()
	}
	timeout := time.NewTimer(localWait)
	defer timeout.Stop()
	select {
	case <-b.done:
		return b.err
	case <-timeout.C:
		return errs.Errorf("%w: its replica on %v is behind", r.refusal(), r.store.ID())
	case <-ctx.Done():
		return errs.Classify(base.ErrUnavailable, errs.Wrapf(ctx.Err(), "%v did not catch up on %v", r.id, r.store.ID()))
	}
}

// admitLocalReads takes the local reads that are queued, and refuses those that too many wait ahead of.
func (m *member) admitLocalReads() {
	for _, b := range m.handle.localReads.take() {
		b.read.Index = cmp.Or(b.index, max(m.unflushed.applied, m.handle.answered.Load()))
		m.localReads.add(b)
	}
	if !m.localReads.empty() {
		m.settleReads()
		m.localReads.trim(m.handle.refusal)
	}
}

func (m *member) dropLocalReads() {
	m.localReads.add(m.handle.localReads.take()...)
	if !m.localReads.empty() {
		m.localReads.fail(m.handle.refusal())
	}
}

// unconfirmed is the confirmer of local reads.
type unconfirmed struct{}

func (unconfirmed) Confirmed(raftgroup.Read) bool { return true }

func (unconfirmed) Lost(raftgroup.Read) bool { return false }
