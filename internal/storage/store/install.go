package store

import (
	"bytes"
	"context"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// offer is a snapshot on which the loop has to decide.
type offer struct {
	loop    *loop
	in      *incoming
	install bool // Its data has arrived.
	// lacksSlot says that when it was last considered, it waited for nothing but the
	// slot for its ingest.
	lacksSlot bool
}

// consider makes Raft's checks on the snapshot and the store's own, and installs it if
// it may. matches says that the replica now has all that the snapshot does. Unless it has
// decided, it must be called again in a later round.
func (o *offer) consider(ctx context.Context) (matches, decided bool, err error) {
	l, in := o.loop, o.in
	o.lacksSlot = false
	defer o.keepPlace()
	if err := ctx.Err(); err != nil {
		return false, true, err
	}
	l.prove(*in.desc())
	old := l.members[in.Range]
	if old != nil && old.replicaID() < in.To.ReplicaID {
		err := o.checkStuck()
		return false, err != nil, err // It is being removed.
	}
	hard, admitted := l.admit(in.Range, in.To.ReplicaID)
	if !admitted {
		return false, true, errors.New("the replica that it is for has been removed, or has halted")
	}
	if hard, err = in.snapshot.HardState(hard); err != nil {
		return false, true, err
	}
	involved := []*member{}
	if old != nil {
		l.touch(old)
		if needed, err := old.driver.Needs(&in.snapshot); !needed || err != nil {
			return true, true, err
		}
		involved = append(involved, old)
	}
	if err := o.checkStuck(); err != nil {
		return false, true, err
	}
	if slices.ContainsFunc(l.overlapping(in.desc().Span), func(m *member) bool { return m.removing }) {
		return false, false, nil // Its data is yet to be cleared.
	}
	absorbed, err := o.absorbed()
	if err != nil || !o.install {
		return false, true, err
	}
	if !l.idle(append(involved, absorbed...)...) {
		return false, false, nil
	}
	if err := l.store.mender.stillAdmits(in); err != nil {
		return false, true, err
	}
	if in.tables != nil && !in.tables.Reserve() {
		o.lacksSlot = true
		return false, false, nil
	}
	o.apply(old, absorbed, hard)
	return true, true, nil
}

// checkStuck refuses a snapshot that would wait for a stuck replica, and hold a slot meanwhile.
func (o *offer) checkStuck() error {
	for _, m := range o.loop.overlapping(o.in.desc().Span) {
		if m.stall.stuck() {
			return errs.Errorf("its replica of %v is stuck: %v", m.handle.id, m.stall)
		}
	}
	return nil
}

// keepPlace keeps flushes from the ingest slot while the snapshot waits for that alone.
// Anything else that it waits for may need an ingest itself.
func (o *offer) keepPlace() {
	if o.in.tables != nil {
		o.in.tables.GoFirst(o.lacksSlot)
	}
}

// absorbed returns the other replicas that the snapshot does away with: older ones that
// start strictly inside it. Any other overlap declines it.
func (o *offer) absorbed() ([]*member, error) {
	s, desc := o.loop.store, o.in.desc()
	others := slices.DeleteFunc(o.loop.overlapping(desc.Span), func(m *member) bool { return m.handle.id == desc.RangeID })
	for _, m := range others {
		if !mergedInto(m.desc(), desc) || bytes.Equal(m.desc().Span.Start, desc.Span.Start) {
			s.cfg.Watcher.Doubted(m.handle)
			return nil, errs.Mark(errs.Errorf("declined: %v holds %v, which overlaps it", s.ID(), *m.desc()), base.ErrBusy)
		}
	}
	return others, nil
}

// apply replaces old, which may be nil, and the absorbed replicas with the snapshot. It
// is one atomic write that includes the Raft state.
func (o *offer) apply(old *member, absorbed []*member, hard raftgroup.HardState) {
	l, in := o.loop, o.in
	l.writes.Commit() // So that the pending write is this one alone.
	wipe := in.desc().Span
	for _, m := range absorbed {
		wipe = extend(wipe, m.desc().Span)
		l.erase(m, mergedAway)
		l.forget(m, errMerged, nil)
	}
	behind := old != nil && old.initialised()
	if behind {
		wipe = extend(wipe, old.desc().Span)
		old.log.Erase(l.writes.Batch())
	}
	stored := o.putRecords(hard)

	// Readers let go of the old data here, before it changes.
	m := old
	if behind {
		m.restore(&in.snapshot, stored)
	} else {
		self, _ := in.desc().ByID(in.To.ReplicaID)
		m = l.add(self, stored)
	}
	l.publishIndex()
	m.log.CoverPending() // Until that is durable, it applies no entry and cannot lead.
	m.awaitWrite()
	o.writeData(wipe)
	m.driver.Follow(in.From, in.Term, false)
}

// extend returns span with the end of other, if that is further.
func extend(span, other rangedesc.Span) rangedesc.Span {
	if rest, further := other.After(span); further {
		span.End = rest.End
	}
	return span
}

// putRecords adds all of the snapshot but its data to the pending write.
func (o *offer) putRecords(hard raftgroup.HardState) records.Replica {
	in, b := o.in, o.loop.writes.Batch()
	r := records.Replica{State: in.snapshot.Applied.State, Applied: in.Image.Applied}
	r.Applied.Stats = in.counted
	r.Applied.Cursor = slices.Clone(r.Applied.Cursor) // So as not to keep the whole header.
	r.Log = raftlog.New(o.loop.store.Disk(), in.Range, hard, r.Applied.Last)
	r.Log.SaveStart(b)
	records.PutState(b, r.State, &r.Applied, nil)
	for i, record := range in.Image.History {
		b.Put(keys.HistoryRecord(in.Range, in.historySeq(i)), record)
	}
	if len(in.Image.Record) > 0 {
		b.Put(keys.Record.Of(in.Range), in.Image.Record)
	}
	return r
}

// writeData queues the pending write, with the snapshot's data in place of all in wipe.
func (o *offer) writeData(wipe rangedesc.Span) {
	s, writes, in := o.loop.store, o.loop.writes, o.in
	if tables := in.tables; tables != nil {
		in.tables = nil
		writes.Ingest(func(b disk.Batch) error {
			defer s.discard(tables)
			// Memory has changed, so it cannot be called off, and an error fails the disk.
			return tables.Ingest(context.Background(), wipe, b)
		})
		return
	}
	old := keys.In(wipe)
	writes.Clear(old[:]...)
	b := writes.Batch()
	_ = in.decoder().Chunk(in.Data, func(key, value []byte) error { // The data was checked on arrival.
		b.Put(key, value)
		return nil
	})
	writes.Commit()
}

// restore has a replica that had fallen behind go on from a snapshot.
func (m *member) restore(s *raftgroup.Snapshot, stored records.Replica) {
	m.log.Close()
	m.setLog(stored.Log)
	m.log.CoverPending()
	m.driver.Restore(s, m.log) // Readers must let go before the unflushed writes do.
	m.setStored(stored.Applied)
	m.publishEnd()
	m.dropRequests(errors.New("the replica caught up by snapshot"))
}
