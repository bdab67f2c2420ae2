package store

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/retry"
)

// stallTimeout ends a snapshot that has begun to flow and has stopped, well
// before the deadline of a large range would.
const stallTimeout = 20 * time.Second

var errStalled = errors.Newf("the snapshot made no progress for %v", stallTimeout)

// transfer is a snapshot that a replica is sending.
type transfer struct {
	to          rangedesc.Replica
	sent, total atomic.Int64
}

// begin registers a snapshot, unless its recipient already has one on the way.
func (r *Range) begin(to rangedesc.Replica) *transfer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.transfers, func(t *transfer) bool { return t.to.ReplicaID == to.ReplicaID }) {
		return nil
	}
	t := &transfer{to: to}
	r.transfers = append(r.transfers, t)
	return t
}

func (r *Range) finishTransfer(t *transfer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.transfers = slices.DeleteFunc(r.transfers, func(o *transfer) bool { return o == t })
}

// sendSnapshot fills a learner for its change.
func (r *Range) sendSnapshot(ctx context.Context, to rangedesc.Replica, urgent bool) error {
	s := r.store
	if !s.tasks.Enter() {
		return s.stopped()
	}
	defer s.tasks.Leave()
	t := r.begin(to)
	if t == nil {
		return errors.New("a snapshot is already on its way")
	}
	defer r.finishTransfer(t)
	// A recipient declines while it holds a stale neighbour or a reservation that
	// it is about to drop, so it is worth asking again.
	policy := retry.Options{
		MaxAttempts: 8, InitialBackoff: 10 * time.Millisecond, MaxBackoff: time.Second,
		AttemptTimeout: time.Until(deadline(ctx)), Retryable: func(err error) bool { return errors.Is(err, base.ErrBusy) },
	}
	return retry.Do(ctx, policy, func(ctx context.Context) error { return r.stream(ctx, t, urgent) })
}

func deadline(ctx context.Context) time.Time {
	at, _ := ctx.Deadline()
	return at
}

// catchUp sends a snapshot to a follower that the log can no longer reach.
func (r *Range) catchUp(to rangedesc.Replica) {
	s, t, term := r.store, r.begin(to), r.group.Term()
	if t == nil {
		return
	}
	s.tasks.Go(func() {
		defer r.finishTransfer(t)
		ctx, cancel := context.WithTimeout(s.ctx, learner.DefaultChangeTimeout(r.total.Load()))
		defer cancel()
		s.tasks.Go(func() { // The snapshot is of no use once the leadership or the follower is gone.
			_, _ = r.Await(ctx, func(st *replica.Status) bool {
				return st.Term != term || st.Leader != st.ID || st.Desc.Removed(to.ReplicaID)
			})
			cancel()
		})
		if err := r.stream(ctx, t, true); err != nil {
			s.log.Debug("a follower's snapshot failed", "range", r.id, "to", to.StoreID, errs.Attr(err))
			_ = retry.Options{InitialBackoff: 300 * time.Millisecond}.Wait(ctx, 1) // Holds off the next.
		}
	})
}

// stream sends one snapshot, and tells Raft if it arrived.
func (r *Range) stream(ctx context.Context, t *transfer, urgent bool) (err error) {
	s := r.store
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.ctx, func() { cancel(s.stopped()) })()
	if r.total.Load() > s.cfg.SmallSnapshotBytes {
		if err := s.sending.Acquire(ctx, urgent); err != nil {
			return err
		}
		defer s.sending.Release()
	}

	var source *snap.Source
	header := &wire.SnapshotHeader{Range: r.id, From: r.self, To: t.to, Urgent: urgent, Timeout: time.Until(deadline(ctx))}
	err = r.lead(ctx, func() (err error) {
		if source, err = snap.Open(s.disk, r.state.Desc); err == nil {
			header.Term, header.Image = r.group.Term(), source.Image
			r.group.Pin(t.to.ReplicaID, source.Image.Applied.Last.Index)
		}
		return err
	})
	if err != nil {
		return r.failRead(err)
	}
	defer source.Close()

	began := time.Now()
	t.sent.Store(0)
	t.total.Store(source.Image.Applied.Stats.Total())
	index, err := r.exchange(ctx, cancel, t, header, source)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	base.Emit(s.cfg.Events.Snapshot, base.SnapshotEvent{
		Range: r.id, From: s.ID(), To: t.to.StoreID, Sent: true, Bytes: t.sent.Load(), Duration: time.Since(began), Err: err,
	})
	arrived := err == nil
	s.post(func() {
		r.guard(func() {
			if r.group.Unpin(t.to.ReplicaID); arrived {
				s.receive(group.Filled(header, index))
			}
		})
	})
	return r.failRead(err)
}

// exchange speaks the sender's side of the stream, and returns the index that
// the recipient has reached.
func (r *Range) exchange(
	ctx context.Context, cancel context.CancelCauseFunc, t *transfer, header *wire.SnapshotHeader, source *snap.Source,
) (uint64, error) {
	s := r.store
	stream, err := s.cfg.Peers.Snapshot(ctx, t.to.NodeID)
	if err != nil {
		return 0, errors.Handled(err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()

	if header.Whole = t.total.Load() <= s.cfg.SmallSnapshotBytes; header.Whole {
		if err := source.Chunks(func(chunk []byte, _ wire.Stats) ([]byte, error) {
			header.Data = append(header.Data, chunk...)
			return chunk[:0], nil
		}); err != nil {
			return 0, err
		}
	}
	index, err := reply(stream, stream.Send(wire.Encode(header)))
	if err != nil || index != 0 {
		if err == nil && header.Whole {
			t.sent.Store(t.total.Load())
		}
		return index, err
	}

	stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer stall.Stop()
	if recycler, ok := stream.(wire.Recycler); ok {
		source.Spare = recycler.Spare
	}
	var broken error
	err = source.Chunks(func(chunk []byte, adds wire.Stats) ([]byte, error) {
		stall.Stop()
		if err := s.pacer.Wait(ctx, len(chunk)); err != nil {
			return nil, err
		}
		stall.Reset(stallTimeout)
		t.sent.Add(adds.Total())
		broken = stream.Send(chunk)
		return nil, broken
	})
	if err != nil && broken == nil {
		return 0, err
	} else if err == nil {
		broken = stream.Send(nil)
	}
	if index, err = reply(stream, broken); err == nil && index == 0 {
		err = errors.New("the recipient did not apply the snapshot")
	}
	return index, err
}

// reply reads the recipient's answer. Even after a failed send there may be
// one, and it says more than the failure does. Its classes say nothing of the sender,
// so only that of a decline is kept.
func reply(stream wire.Stream, sendErr error) (uint64, error) {
	var m wire.SnapshotReply
	if err := wire.Receive(stream, &m); err != nil {
		return 0, errors.Handled(cmp.Or(sendErr, err))
	}
	if err := m.Error.Err(); errors.Is(err, base.ErrBusy) {
		return 0, err
	} else if err != nil {
		return 0, errors.Handled(err)
	}
	return m.Index, nil
}
