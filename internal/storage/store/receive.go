package store

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
)

// receiver takes in a store's snapshots. It is for any goroutine.
type receiver struct {
	store *Store
	slots *snap.Slots

	mu       sync.Mutex
	reserved []*incoming // The large snapshots being received. No two overlap.
	// streams has those and the ones that wait for a slot, each with the function that cancels it.
	streams map[*incoming]func()
}

// ReceiveSnapshot speaks the recipient's side of a stream that began with h.
func (s *Store) ReceiveSnapshot(stream wire.Stream, h *wire.SnapshotHeader) {
	began := time.Now()
	index, err := s.receiver.receive(stream, h)
	event := base.SnapshotEvent{Range: h.Range, From: cmp.Or(h.Sender, h.From.StoreID), To: s.ID(), Duration: time.Since(began), Err: err}
	if err == nil {
		event.Bytes = h.Image.Applied.Stats.Total()
	}
	base.Emit(s.cfg.Events.Snapshot, event)
	_ = stream.Send(wire.Encode(&wire.SnapshotReply{Error: wire.EncodeError(err), Index: index})) // The sender may have left.
}

// receive returns the index up to which the replica durably matches the sender.
func (x *receiver) receive(stream wire.Stream, h *wire.SnapshotHeader) (index uint64, err error) {
	s := x.store
	if !s.tasks.Enter() {
		return 0, s.errStopped()
	}
	defer s.tasks.Leave()
	in, err := newIncoming(h)
	if err != nil {
		return 0, errors.Wrap(err, "malformed snapshot")
	}
	ctx, cancel := context.WithTimeout(s.ctx, h.Timeout)
	defer cancel()
	if err := x.roomFor(ctx, in.bytes()); err != nil {
		return 0, err
	}
	if err := s.mender.admit(in); err != nil {
		return 0, err
	}
	if !h.Whole {
		return x.receiveChunks(ctx, stream, in)
	}
	decoder := in.decoder()
	if err := errs.Join(decoder.Check(h.Data), in.finish(decoder)); err != nil {
		return 0, err
	}
	return x.offer(ctx, in, true)
}

// receiveChunks asks for a large snapshot's data, if the store can take it and needs it.
func (x *receiver) receiveChunks(ctx context.Context, stream wire.Stream, in *incoming) (uint64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, stream.Close)()
	chunks := x.readAhead(ctx, cancel, stream)
	defer x.supersede(in, cancel)()
	if err := x.reserve(ctx, in); err != nil {
		return 0, err
	}
	defer x.release(in)
	if index, err := x.offer(ctx, in, false); index != 0 || err != nil {
		return index, err
	}
	in.Data = nil // Only what the decoder has checked may be installed.
	if in.Image.Applied.Stats.Most() > x.store.cfg.BatchSnapshotBytes {
		in.tables = snap.NewTables(x.store.Disk(), in.desc().Span)
	}
	defer func() { x.store.discard(in.tables) }()
	if err := stream.Send(wire.Encode(&wire.SnapshotReply{})); err != nil {
		return 0, err
	}
	if err := x.stage(ctx, stream, chunks, in); err != nil {
		return 0, err
	}
	if err := x.store.mender.admit(in); err != nil { // The data may have taken minutes.
		return 0, err
	}
	return x.offer(ctx, in, true)
}

// discard removes what is left of a snapshot's tables, if there are any.
func (s *Store) discard(tables *snap.Tables) {
	if tables == nil {
		return
	}
	if err := tables.Discard(); err != nil {
		s.log.Warn("could not remove a snapshot's files", errs.Attr(err))
	}
}

// readAhead reads the stream's frames. It cancels the snapshot as soon as the
// sender leaves, even while that waits for a slot or for its ingest.
func (x *receiver) readAhead(ctx context.Context, cancel func(), stream wire.Stream) <-chan []byte {
	chunks := make(chan []byte, 1)
	x.store.tasks.Go(func() {
		defer cancel()
		for {
			chunk, err := stream.Recv()
			if err != nil {
				return
			}
			select {
			case chunks <- chunk:
			case <-ctx.Done():
				return
			}
		}
	})
	return chunks
}

// stage adds the chunks to the snapshot.
func (x *receiver) stage(ctx context.Context, stream wire.Stream, chunks <-chan []byte, in *incoming) error {
	decoder := in.decoder()
	for {
		select {
		case chunk := <-chunks:
			if len(chunk) == 0 {
				return in.finish(decoder)
			}
			if err := errs.Join(in.add(decoder, chunk), x.store.budget.SpendOnSnapshot(ctx, len(chunk))); err != nil {
				return err
			}
			if recycler, ok := stream.(wire.Recycler); ok {
				recycler.Recycle(chunk)
			}
		case <-time.After(snapshotStall):
			return errSnapshotStalled
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Full reports whether a disk is too full to take more replicas. What is left is
// for the writes to the replicas that it has.
func Full(capacity, available uint64) bool {
	const mostReserve = 8 << 30
	return available < min(capacity/20, mostReserve)
}

func (x *receiver) roomFor(ctx context.Context, size int64) error {
	space, err := x.store.engine.Space(ctx)
	if err != nil {
		return errors.Wrap(err, "checking for free space")
	}
	x.mu.Lock()
	for _, other := range x.reserved {
		size += other.bytes()
	}
	x.mu.Unlock()
	if space.Capacity == 0 {
		return nil // The disk has yet to say.
	}
	if uint64(size) > space.Available || Full(space.Capacity, space.Available-uint64(size)) {
		return errs.Errorf("the disk is full: %d bytes are free, and snapshots need %d", space.Available, size)
	}
	return nil
}

// supersede cancels the streams that in shows to have been given up, since their senders may have died in
// silence. A later one may in turn call cancel, until done is called.
func (x *receiver) supersede(in *incoming, cancel func()) (done func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for other, cancel := range x.streams {
		if in.supersedes(other) {
			cancel()
		}
	}
	x.streams[in] = cancel
	return func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.streams, in)
	}
}

// reserve takes a slot and the snapshot's span, so that no data flows in vain.
func (x *receiver) reserve(ctx context.Context, in *incoming) error {
	if err := x.slots.Acquire(ctx, in.Urgent); err != nil {
		return errs.Errorf("%w: %v", base.ErrBusy, err)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, other := range x.reserved {
		if other.desc().Span.Overlaps(in.desc().Span) {
			x.slots.Release()
			return errs.Mark(errs.Errorf("declined: %v is receiving %v, which overlaps it", x.store.ID(), other.Range), base.ErrBusy)
		}
	}
	x.reserved = append(x.reserved, in)
	return nil
}

func (x *receiver) release(in *incoming) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reserved = slices.DeleteFunc(x.reserved, func(other *incoming) bool { return other == in })
	x.slots.Release()
}

// offer has the loop decide on a snapshot, and with install apply it. It returns the
// index up to which the replica now durably matches the sender, or zero if it needs
// the snapshot and was not to install it.
func (x *receiver) offer(ctx context.Context, in *incoming, install bool) (uint64, error) {
	var matches bool
	err := x.store.ask(ctx, func(l *loop, done func(error)) {
		o := &offer{loop: l, in: in, install: install}
		l.whenIdle(func() bool {
			var decided bool
			var err error
			matches, decided, err = o.consider(ctx)
			switch {
			case !decided:
			case matches && err == nil:
				l.writes.AfterSync(func() { done(nil) })
			default:
				done(err)
			}
			return decided
		})
	})
	if err != nil || !matches {
		return 0, err
	}
	return in.Image.Applied.Last.Index, nil
}
