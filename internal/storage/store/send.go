package store

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const (
	// snapshotSlots is how many large snapshots a store sends at once, and how many it receives.
	snapshotSlots = 4
	// snapshotStall ends a snapshot that has begun to flow and has stopped, well
	// before the deadline of a large range would.
	snapshotStall = 20 * time.Second
)

var errSnapshotStalled = errs.Errorf("the snapshot made no progress for %v", snapshotStall)

// sender sends a store's snapshots. It is for any goroutine.
type sender struct {
	store   *Store
	slots   *snap.Slots
	shunned shunnedDelegates
}

// outgoing is a snapshot that is being sent. It belongs to the goroutine that sends it.
type outgoing struct {
	// begin is called once the snapshot has a slot. It returns whose name it goes in.
	begin func(context.Context) (raftgroup.Header, error)
	// opened is given the snapshot's image before any of it is sent, and may refuse it.
	opened func(*wire.Image) error
	to     rangedesc.Replica
	urgent bool
	sent   *atomic.Int64 // Counts its bytes.

	// transmit sets the rest.
	store  *Store
	header *wire.SnapshotHeader
	source *snap.Source
	cancel context.CancelCauseFunc
}

// send gets one snapshot of r, which leads, to its recipient. It returns the index that the recipient has reached.
func (x *sender) send(ctx context.Context, r *Range, t *raftgroup.Transfer) (uint64, error) {
	follower, found := x.chooseDelegate(r, t.To)
	if !found {
		return x.sendOwn(ctx, r, t)
	}
	index, err := x.delegate(ctx, r, t, follower)
	if err == nil || errors.Is(err, base.ErrBusy) || errors.Is(ctx.Err(), context.Canceled) {
		return index, err
	}
	x.store.log.Debug("a follower failed to send a snapshot", "range", r.id, "from", follower.StoreID, errs.Attr(err))
	if ctx.Err() == nil {
		index, err = x.sendOwn(ctx, r, t)
	}
	// If the leader has failed too, the fault was most likely the recipient's.
	if err == nil || errors.Is(err, base.ErrBusy) || ctx.Err() != nil {
		x.shunned.add(follower.StoreID)
	}
	return index, err
}

func (x *sender) sendOwn(ctx context.Context, r *Range, t *raftgroup.Transfer) (uint64, error) {
	return x.transmit(ctx, r, &outgoing{to: t.To, urgent: t.Urgent, sent: &t.Sent, begin: t.Begin, opened: func(image *wire.Image) error {
		t.At(image.Applied.Last.Index)
		t.Total.Store(image.Applied.Stats.Total())
		return nil
	}})
}

// large reports whether a snapshot of r must wait for a slot.
func (x *sender) large(r *Range) bool { return r.size.Load().Most() > x.store.cfg.SmallSnapshotBytes }

// transmit sends this store's own replica.
func (x *sender) transmit(ctx context.Context, r *Range, out *outgoing) (index uint64, err error) {
	s := x.store
	if !s.tasks.Enter() {
		return 0, s.errStopped()
	}
	defer s.tasks.Leave()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.ctx, func() { cancel(s.errStopped()) })()
	if x.large(r) {
		if err := x.slots.Acquire(ctx, out.urgent); err != nil {
			return 0, err
		}
		defer x.slots.Release()
	}
	out.store, out.cancel = s, cancel
	if err := out.open(ctx); err != nil {
		return 0, r.failRead(err)
	}
	defer out.source.Close()

	began := time.Now()
	index, err = out.exchange(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		s.log.Debug("a snapshot failed", "range", r.id, "to", out.to.StoreID, errs.Attr(err))
	}
	base.Emit(s.cfg.Events.Snapshot, base.SnapshotEvent{
		Range: r.id, From: s.ID(), To: out.to.StoreID, Sent: true, Bytes: out.sent.Load(), Duration: time.Since(began), Err: err,
	})
	return index, r.failRead(err)
}

// open takes a view of the replica from which the leader's log goes on.
func (o *outgoing) open(ctx context.Context) error {
	h, err := o.begin(ctx)
	if err != nil {
		return err
	}
	// The transaction that added the recipient may still be queued.
	if err := o.store.engine.Barrier(ctx); err != nil {
		return err
	}
	if o.source, err = snap.Open(o.store.Disk(), h.Range); err != nil {
		return err
	}
	if o.store.cfg.Protocol() < 2 {
		err = o.source.MakeExact(o.store.pacing(ctx))
	}
	if err == nil {
		err = o.opened(&o.source.Image)
	}
	if err != nil {
		o.source.Close()
		return err
	}
	o.header = snapshotHeader(ctx, h, o.urgent)
	o.header.Image = o.source.Image
	if h.From.StoreID != o.store.ID() {
		o.header.Sender = o.store.ID()
	}
	o.sent.Store(0)
	return nil
}

// snapshotHeader passes ctx's deadline on.
func snapshotHeader(ctx context.Context, h raftgroup.Header, urgent bool) *wire.SnapshotHeader {
	deadline, _ := ctx.Deadline()
	return &wire.SnapshotHeader{Range: h.Range, From: h.From, To: h.To, Term: h.Term, Urgent: urgent, Timeout: time.Until(deadline)}
}

// exchange speaks the sender's side of the stream.
func (o *outgoing) exchange(ctx context.Context) (uint64, error) {
	stream, err := o.store.cfg.Peers.Snapshot(ctx, o.to.NodeID)
	if err != nil {
		return 0, remote(err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()

	o.header.Whole = o.header.Image.Applied.Stats.Most() <= o.store.cfg.SmallSnapshotBytes
	if o.header.Whole {
		err := o.source.Chunks(func(chunk []byte, _ wire.Stats) ([]byte, error) {
			o.header.Data = append(o.header.Data, chunk...)
			return chunk[:0], nil
		})
		if err != nil {
			return 0, err
		}
	}
	index, err := reply(stream, stream.Send(wire.Encode(o.header)))
	if err != nil {
		return 0, err
	}
	if index == 0 {
		return o.sendChunks(ctx, stream)
	}
	if o.header.Whole {
		o.sent.Store(o.header.Image.Applied.Stats.Total())
	}
	return index, nil
}

// sendChunks sends the data that the recipient has asked for.
func (o *outgoing) sendChunks(ctx context.Context, stream wire.Stream) (uint64, error) {
	stall := time.AfterFunc(snapshotStall, func() { o.cancel(errSnapshotStalled) })
	defer stall.Stop()
	if recycler, ok := stream.(wire.Recycler); ok {
		o.source.Spare = recycler.Spare
	}
	var sendErr error
	err := o.source.Chunks(func(chunk []byte, adds wire.Stats) ([]byte, error) {
		stall.Stop()
		if err := o.store.budget.SpendOnSnapshot(ctx, len(chunk)); err != nil {
			return nil, err
		}
		stall.Reset(snapshotStall)
		o.sent.Add(adds.Total())
		sendErr = stream.Send(chunk)
		return nil, sendErr
	})
	if err != nil && sendErr == nil {
		return 0, err
	}
	if err == nil {
		sendErr = stream.Send(nil) // An empty frame ends the data.
	}
	index, err := reply(stream, sendErr)
	if err == nil && index == 0 {
		err = errors.New("the recipient did not apply the snapshot")
	}
	return index, err
}

// reply reads the recipient's answer. Even after a failed send there may be
// one, and it says more than the failure does.
func reply(stream wire.Stream, sendErr error) (uint64, error) {
	var m wire.SnapshotReply
	if err := wire.Receive(stream, &m); err != nil {
		return 0, remote(cmp.Or(sendErr, err))
	}
	if err := m.Error.Err(); err != nil {
		return 0, remote(err)
	}
	return m.Index, nil
}

// remote hides the classes of an error of the recipient's or the network's, which say nothing
// of the sender. It keeps ErrBusy, which asks for another try.
func remote(err error) error {
	if errors.Is(err, base.ErrBusy) {
		return err
	}
	return errs.Handled(err)
}
