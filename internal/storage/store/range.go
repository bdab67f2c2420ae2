package store

import (
	"context"
	"sync/atomic"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/load"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Range is the store's replica of a range. It is for any goroutine.
type Range struct {
	*replica.Replica
	store *Store
	id    rangedesc.RangeID
	tasks driverTasks

	// Meter measures the replica since it last changed its span, or began or ceased to lead.
	Meter load.Meter

	writes     writeQueue
	reads      readQueue
	localReads readQueue
	queries    queries
	checksums  checksums
	health     atomic.Pointer[health] // Nil on a follower that has applied all that it knows to be committed.

	// end is the key at which its data ends. Its status cannot be asked for that: once
	// it is removed, the status has the descriptor that proves so, with another span.
	end       atomic.Pointer[[]byte]
	unflushed atomic.Pointer[apply.Range] // The loop's unflushed.data, for reads of one key.
	size      atomic.Pointer[wire.Stats]  // As of the last flush.
	tenure    atomic.Pointer[Tenure]
	asleep    atomic.Bool
	// answered is the last index that a worker has applied. It is set before the callers are
	// answered, so it is ahead of the loop's own count until the loop hears that the job has ended.
	answered atomic.Uint64
	awaited  atomic.Int32 // How many callers wait for it to have a leader.
	poked    atomic.Bool  // It is in the inbox.
}

// driverTasks is the part of a raftgroup.Driver that is for any goroutine.
type driverTasks interface {
	Transfers() []*raftgroup.Transfer
	Trouble() error
}

func newRange(s *Store, id rangedesc.RangeID) *Range {
	r := &Range{store: s, id: id, Meter: load.Meter{Tracker: s.load}}
	r.writes.admission.init(s.cfg.rangeWriteBytes(), s.writeRoom, s.budget)
	r.writes.stalled = s.engine.Stalled
	for _, q := range [...]*readQueue{&r.reads, &r.localReads} {
		q.budget = s.budget
		q.stalled = r.writes.stalled
	}
	return r
}

// ID returns the range's ID.
func (r *Range) ID() rangedesc.RangeID { return r.id }

// Store returns the store that has the replica.
func (r *Range) Store() *Store { return r.store }

// Bytes returns about the length of the range's keys and values.
func (r *Range) Bytes() int64 { return r.size.Load().Bytes }

// Unsized reports whether Bytes is only a guess, until the range has been counted. The watcher
// hears when that ends.
func (r *Range) Unsized() bool { return r.size.Load().Rough() }

// ResultBytes returns the size of the results that the range keeps for request IDs.
func (r *Range) ResultBytes() int64 { return r.size.Load().ReceiptBytes }

// TotalBytes returns all that a snapshot of the range carries.
func (r *Range) TotalBytes() int64 { return r.Bytes() + r.ResultBytes() }

// Trouble returns why the range's clean-up keeps failing, or nil.
func (r *Range) Trouble() error { return r.tasks.Trouble() }

func (r *Range) setSize(stored wire.Stats) { r.size.Store(&stored) }

// AwaitMerge returns once the replica has durably applied its side of a merge.
func (r *Range) AwaitMerge(ctx context.Context, id replica.OpID) error {
	_, err := r.Await(ctx, func(st *replica.Status) bool { return st.FrozenBy == id || st.Merge != nil && st.Merge.ID == id })
	if err != nil {
		return err
	}
	return r.store.sync(ctx)
}

// post has the loop run work on the replica and then process it, unless it has gone.
func (r *Range) post(work func(*member)) {
	r.store.inbox.post(func(l *loop) { l.with(r, work) })
}

// poke has the loop process the replica. It is cheaper than post.
func (r *Range) poke() {
	if r.poked.CompareAndSwap(false, true) {
		r.store.inbox.add(func(m *mail) { m.poked = append(m.poked, r) })
	}
}

// wake has a sleeping follower check on its leader, which a caller has missed.
func (r *Range) wake() {
	if r.asleep.CompareAndSwap(true, false) {
		r.post(func(m *member) {
			m.hurryIfOrphaned()
			m.driver.Wake()
		})
	}
}

// refusal says why the replica takes no request.
func (r *Range) refusal() error {
	switch s := r.store; {
	case s.ctx.Err() != nil:
		return s.errStopped()
	case s.engine.Stalled():
		return s.errStalled()
	default:
		return r.Status().NotLeader()
	}
}

// failRead halts the replica if err is its disk's, so that another can serve.
func (r *Range) failRead(err error) error {
	if _, ownDisk := errs.As[*apply.StorageError](err); !ownDisk {
		return err
	}
	r.post(func(m *member) { m.driver.Halt(err) })
	return errs.Errorf("%w: %v", base.ErrStoreFailing, err)
}
