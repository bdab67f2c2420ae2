package store

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// incoming is a snapshot that is being received.
type incoming struct {
	*wire.SnapshotHeader
	state  replica.State
	tables *snap.Tables // Nil if the header has all the data.
	// lacksTurn says that it waits for nothing but its turn to be ingested.
	lacksTurn bool
}

// ReceiveSnapshot speaks the recipient's side of a stream that began with h.
func (s *Store) ReceiveSnapshot(stream wire.Stream, h *wire.SnapshotHeader) {
	began := time.Now()
	index, err := s.receiveSnapshot(stream, h)
	event := base.SnapshotEvent{Range: h.Range, From: h.From.StoreID, To: s.ID(), Duration: time.Since(began), Err: err}
	if err == nil {
		event.Bytes = h.Image.Applied.Stats.Total()
	}
	base.Emit(s.cfg.Events.Snapshot, event)
	_ = stream.Send(wire.Encode(&wire.SnapshotReply{Error: wire.EncodeError(err), Index: index})) // The sender may have left.
}

func (s *Store) receiveSnapshot(stream wire.Stream, h *wire.SnapshotHeader) (index uint64, err error) {
	if !s.tasks.Enter() {
		return 0, s.stopped()
	}
	defer s.tasks.Leave()
	in := &incoming{SnapshotHeader: h}
	if err := in.validate(); err != nil {
		return 0, errors.Wrap(err, "malformed snapshot")
	}
	if err := s.roomFor(h.Image.Applied.Stats.Total()); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(s.ctx, h.Timeout)
	defer cancel()
	decoder := snap.NewDecoder(in.state.Desc.Span, h.Image.Applied.Stats)
	if h.Whole {
		if err := errors.Join(decoder.Chunk(h.Data, func(_, _ []byte) error { return nil }), decoder.End()); err != nil {
			return 0, err
		}
		return s.offer(ctx, in, true)
	}

	defer context.AfterFunc(ctx, stream.Close)()
	chunks := s.readAhead(ctx, cancel, stream)
	release, err := s.reserve(ctx, in)
	if err != nil {
		return 0, err
	}
	defer release()
	if index, err := s.offer(ctx, in, false); index != 0 || err != nil {
		return index, err
	}
	in.tables = snap.NewTables(s.disk, in.state.Desc.Span)
	defer func() {
		if err := in.tables.Discard(); err != nil {
			s.log.Warn("could not remove a snapshot's files", errs.Attr(err))
		}
	}()
	if err := stream.Send(wire.Encode(&wire.SnapshotReply{})); err != nil {
		return 0, err
	}
	if err := s.stage(ctx, stream, chunks, decoder, in.tables); err != nil {
		return 0, err
	}
	return s.offer(ctx, in, true)
}

// readAhead reads the stream's frames. It cancels the snapshot as soon as the
// sender leaves, even while that waits for a slot or for its ingest.
func (s *Store) readAhead(ctx context.Context, cancel func(), stream wire.Stream) <-chan []byte {
	chunks := make(chan []byte, 1)
	s.tasks.Go(func() {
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

func (s *Store) stage(ctx context.Context, stream wire.Stream, chunks <-chan []byte, decoder *snap.Decoder, tables *snap.Tables) error {
	for {
		select {
		case chunk := <-chunks:
			if len(chunk) == 0 {
				return errors.Join(decoder.End(), tables.Finish())
			}
			if err := errors.Join(decoder.Chunk(chunk, tables.Put), s.pacer.Wait(ctx, len(chunk))); err != nil {
				return err
			}
			if recycler, ok := stream.(wire.Recycler); ok {
				recycler.Recycle(chunk)
			}
		case <-time.After(stallTimeout):
			return errStalled
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (in *incoming) validate() error {
	if err := wire.DecodeWhole(&in.state, in.Image.State); err != nil {
		return err
	}
	desc, applied := in.state.Desc, in.Image.Applied
	self, _ := desc.ByID(in.To.ReplicaID)
	switch {
	case desc.RangeID != in.Range || self.StoreID != in.To.StoreID:
		return errors.Newf("%v does not have the replica that it is for", desc)
	case applied.Last.Index < raftlog.Origin().Index || applied.Last.Term < raftlog.Origin().Term || applied.Last.Term > in.Term:
		return errors.New("its place in the log is impossible")
	case applied.Stats.Bytes < 0 || applied.Stats.ReceiptBytes < 0 || applied.Stats.Total() < 0:
		return errors.New("its size is negative")
	case uint64(len(in.Image.History)) != min(applied.History, keys.HistorySlots):
		return errors.New("its history is not whole")
	case len(applied.Cursor) > 0 && !keys.ReceiptsIn(desc.Span).Contains(applied.Cursor):
		return errors.New("its sweep of receipts is outside the range")
	}
	var record wire.HistoryRecord
	for i, stored := range in.Image.History {
		record.Seq, record.Before.Replicas, record.After.Replicas = 0, record.Before.Replicas[:0], record.After.Replicas[:0]
		if record.Unmarshal(stored) != nil || record.Seq != in.historySeq(i) {
			return errors.New("its history is malformed or out of order")
		}
	}
	return errors.Join(
		desc.Validate(), base.CheckSpan(desc.Span), checkRecord(in.Image.Record),
		group.Validate(group.Filled(in.SnapshotHeader, applied.Last.Index)),
	)
}

func checkRecord(stored []byte) error {
	if len(stored) == 0 {
		return nil // Only range 1 has one.
	}
	return wire.DecodeWhole(new(wire.Record), stored)
}

// historySeq returns the number that the ith history record must have.
func (in *incoming) historySeq(i int) uint64 {
	return in.Image.Applied.History - uint64(len(in.Image.History)-i)
}

// Full reports whether a disk is too full to take more replicas. What is left is
// for the writes to the replicas that it has.
func Full(capacity, available uint64) bool {
	const mostReserve = 8 << 30
	return available < min(capacity/20, mostReserve)
}

func (s *Store) roomFor(size int64) error {
	usage, err := s.usage()
	if err != nil {
		return errors.Wrap(err, "checking for free space")
	}
	s.mu.Lock()
	for _, other := range s.reserved {
		size += other.Image.Applied.Stats.Total()
	}
	s.mu.Unlock()
	if uint64(size) > usage.AvailBytes || Full(usage.TotalBytes, usage.AvailBytes-uint64(size)) {
		return errors.Newf("the disk is full: %d bytes are free, and snapshots need %d", usage.AvailBytes, size)
	}
	return nil
}

// reserve takes a slot and the snapshot's span, so that no data flows in vain.
func (s *Store) reserve(ctx context.Context, in *incoming) (release func(), err error) {
	if err := s.receiving.Acquire(ctx, in.Urgent); err != nil {
		return nil, errors.Newf("%w: %v", base.ErrBusy, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.reserved {
		if other.state.Desc.Span.Overlaps(in.state.Desc.Span) {
			s.receiving.Release()
			return nil, errs.Mark(errors.Newf("declined: %v is receiving %v, which overlaps it", s.ID(), other.Range), base.ErrBusy)
		}
	}
	s.reserved = append(s.reserved, in)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reserved = slices.DeleteFunc(s.reserved, func(o *incoming) bool { return o == in })
		s.receiving.Release()
	}, nil
}

// replaced returns the other replicas that a snapshot of desc does away with:
// older ones that start strictly inside it. Any other overlap declines it.
func (s *Store) replaced(desc rangedesc.Descriptor) ([]*Range, error) {
	others := slices.DeleteFunc(overlapping(s.tree, desc.Span), func(r *Range) bool { return r.id == desc.RangeID })
	for _, r := range others {
		if !r.mergedInto(desc) || bytes.Equal(r.state.Desc.Span.Start, desc.Span.Start) {
			s.cfg.Watcher.Doubted(r)
			return nil, errs.Mark(errors.Newf("declined: %v holds %v, which overlaps it", s.ID(), r.state.Desc), base.ErrBusy)
		}
	}
	return others, nil
}
