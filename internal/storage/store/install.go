package store

import (
	"bytes"
	"context"
	"math"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// offer decides on a snapshot, and with install applies it. It returns the index
// up to which the replica now durably matches the sender, or zero if it needs
// the snapshot and was not to install it.
func (s *Store) offer(ctx context.Context, in *incoming, install bool) (index uint64, err error) {
	err = s.await(ctx, func(done func(error)) {
		s.whenIdle(func() bool {
			var decided bool
			var err error
			in.lacksTurn = false
			if index, decided, err = s.consider(ctx, in, install); in.tables != nil {
				in.tables.GoFirst(in.lacksTurn) // Not while it waits for a replica, which may be flushing.
			}
			if !decided {
				return false
			}
			if err != nil || index == 0 {
				done(err)
			} else {
				s.afterSync(func() { done(nil) })
			}
			return true
		})
	})
	if err != nil {
		return 0, err
	}
	return index, nil
}

// consider makes Raft's checks on a snapshot, and the store's own.
func (s *Store) consider(ctx context.Context, in *incoming, install bool) (index uint64, decided bool, err error) {
	desc, at := in.state.Desc, in.Image.Applied.Last
	if err := ctx.Err(); err != nil {
		return 0, true, err
	}
	s.commit()
	s.prove(desc)
	r := s.ranges[in.Range]
	if r != nil && r.self.ReplicaID < in.To.ReplicaID {
		return 0, false, nil // It is being removed.
	}
	hard, admitted := s.admit(in.Range, in.To.ReplicaID)
	switch {
	case !admitted:
		return 0, true, errors.New("the replica that it is for has been removed, or has halted")
	case in.Term < hard.Term:
		return 0, true, errors.Newf("it is from term %d, and the replica is in term %d", in.Term, hard.Term)
	case r != nil && r.initialised() && (at.Index <= r.group.Hard().Commit || r.log.Holds(at)):
		r.guard(func() {
			r.group.Follow(in.From, in.Term, false)
			r.drain()
		})
		s.touch(r)
		return at.Index, true, r.stopped
	case r != nil && r.initialised() && !bytes.Equal(r.state.Desc.Span.Start, desc.Span.Start):
		return 0, true, errors.New("malformed snapshot: it moves the range's start")
	}
	replaced, err := s.replaced(desc)
	if err != nil || !install {
		return 0, true, err
	}
	if r != nil && !s.idle(append(replaced, r)...) || !s.idle(replaced...) {
		return 0, false, nil
	} else if in.lacksTurn = in.tables != nil && !in.tables.Reserve(); in.lacksTurn {
		return 0, false, nil
	}
	if hard.Commit = at.Index; hard.Term < in.Term {
		hard.Term, hard.Vote = in.Term, 0
	}
	return at.Index, true, s.install(in, r, replaced, hard)
}

// install replaces r, which may be nil, and the replicas that it has taken in,
// with a snapshot. It is one atomic write that includes the Raft state.
func (s *Store) install(in *incoming, r *Range, replaced []*Range, hard wire.HardState) error {
	desc, applied := in.state.Desc, in.Image.Applied
	applied.Cursor = slices.Clone(applied.Cursor) // So as not to keep the whole header.
	s.commit()
	b, wipe := s.disk.Batch(), desc.Span
	widen := func(old *Range) {
		if rest, wider := old.state.Desc.Span.After(wipe); wider {
			wipe.End = rest.End
		}
	}
	for _, old := range replaced {
		old.end(errMerged, nil)
		Erase(b, old.asStored(), math.MaxInt32)
		widen(old)
	}
	refresh := r != nil && r.initialised()
	if refresh {
		r.SetLeader(hard.Term, 0) // Readers must let go before the data changes.
		r.log.Erase(b)
		widen(r)
	}
	log := raftlog.New(s.disk, in.Range, hard, applied.Last)
	log.SaveStart(b)
	PutState(b, in.state, &applied, nil)
	for i, record := range in.Image.History {
		b.Put(keys.HistoryRecord(in.Range, in.historySeq(i)), record)
	}
	if len(in.Image.Record) > 0 {
		b.Put(keys.Record.Of(in.Range), in.Image.Record)
	}
	if err := s.writeSnapshot(in, b, wipe); err != nil {
		if refresh {
			r.SetLeader(r.group.Term(), r.group.Leader())
		}
		return err
	}

	for _, old := range replaced {
		s.forget(old, errMerged, nil)
	}
	if refresh {
		r.abandonProposed(errors.New("the replica caught up by snapshot"))
		r.dropReads()
		r.state, r.applied, r.log, r.committed = in.state, applied, log, nil
		r.startGroup()
	} else {
		self, _ := desc.ByID(in.To.ReplicaID)
		r = s.add(self, in.state, applied, log)
	}
	s.needDisk(&r.durable)
	r.guard(func() { r.group.Follow(in.From, in.Term, false) })
	s.publishIndex()
	return nil
}

// writeSnapshot writes records and the snapshot's data in place of all in wipe.
func (s *Store) writeSnapshot(in *incoming, records disk.Batch, wipe rangedesc.Span) error {
	if in.tables != nil {
		return in.tables.Ingest(s.ctx, wipe, records)
	}
	old := keys.In(wipe)
	s.disk.Clear(records, old[:]...)
	// The data was checked on arrival.
	_ = snap.NewDecoder(in.state.Desc.Span, in.Image.Applied.Stats).Chunk(in.Data, func(key, value []byte) error {
		records.Put(key, value)
		return nil
	})
	return s.disk.Write(records, false)
}
