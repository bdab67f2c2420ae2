package raftgroup

import (
	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// hostLog is a range's [Log] on a [Storage]. It gathers writes in memory until flush,
// so that one sync covers a whole round, and a leader's appends leave before its sync.
// It belongs to the range's goroutine.
type hostLog struct {
	storage Storage
	id      rangedesc.RangeID

	record record.Log // As the next flush will write it.
	slots  []logSlot  // One for each entry after record.Truncated, up to record.Last.
	end    int64      // The offset after the last slot.

	stored  record.Log // As the storage has it.
	written uint64     // The entries up to this index are in the storage as they are here.
	dirty   bool       // The storage lacks something.
	waiting []func()   // To be called after the next flush.
}

// logSlot is what is kept in memory of an entry.
type logSlot struct {
	term   uint64
	offset int64         // The size of the entries before it, from an arbitrary origin.
	entry  *raftpb.Entry // Nil once it is written and applied, or if it was loaded.
}

// load reads the log that a record describes. If that cannot be decoded, the log stays empty.
func (l *hostLog) load(encoded []byte) error {
	var stored record.Log
	if err := record.Decode(encoded, &stored); err != nil {
		return errors.Wrap(err, "decoding the log's record")
	}
	l.record = stored
	l.stored = stored
	l.written = stored.Last
	for index := l.Truncated() + 1; index <= l.Last(); index++ {
		e, err := l.read(index)
		if err != nil {
			return err
		}
		l.slots = append(l.slots, logSlot{term: e.GetTerm(), offset: l.end})
		l.end += int64(len(e.GetData()))
	}
	return nil
}

func (l *hostLog) read(index uint64) (*raftpb.Entry, error) {
	var e record.Entry
	encoded, err := l.storage.Entry(l.id, index)
	if err == nil {
		err = record.Decode(encoded, &e)
	}
	if err != nil {
		return nil, errors.Wrapf(err, "reading entry %d", index)
	}
	if e.ID.Index != index {
		return nil, errors.Newf("the storage has lost entry %d", index)
	}
	return &raftpb.Entry{Index: &e.ID.Index, Term: &e.ID.Term, Type: raftpb.EntryType(e.Type).Enum(), Data: e.Data}, nil
}

func (l *hostLog) slot(index uint64) *logSlot { return &l.slots[index-l.Truncated()-1] }

func (l *hostLog) Hard() HardState {
	return HardState{Replica: l.record.Self.ReplicaID, Term: l.record.Term, Vote: l.record.Vote, Commit: l.record.Commit}
}

func (l *hostLog) Truncated() uint64 { return l.record.Truncated.Index }

func (l *hostLog) Last() uint64 { return l.record.Last }

func (l *hostLog) Term(index uint64) uint64 {
	if index == l.Truncated() {
		return l.record.Truncated.Term
	}
	return l.slot(index).term
}

func (l *hostLog) BytesAfter(index uint64) int64 {
	next := max(index, l.Truncated()) + 1
	if next > l.Last() {
		return 0
	}
	return l.end - l.slot(next).offset
}

func (l *hostLog) Entries(lo, hi, maxBytes uint64) (entries []*raftpb.Entry, err error) {
	var size uint64
	for index := lo; index < hi; index++ {
		e := l.slot(index).entry
		if e == nil {
			e, err = l.read(index)
		}
		if err != nil {
			return nil, err
		}
		size += uint64(len(e.GetData()))
		if size > maxBytes && len(entries) > 0 {
			break
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (l *hostLog) Save(hard HardState, entries []*raftpb.Entry) {
	l.dirty = true
	l.record.Term = hard.Term
	l.record.Vote = hard.Vote
	l.record.Commit = hard.Commit
	if len(entries) == 0 {
		return
	}
	kept := entries[0].GetIndex() - 1
	l.written = min(l.written, kept)
	l.end -= l.BytesAfter(kept)
	l.slots = l.slots[:kept-l.Truncated()]
	for _, e := range entries {
		l.slots = append(l.slots, logSlot{term: e.GetTerm(), offset: l.end, entry: e})
		l.end += int64(len(e.GetData()))
	}
	l.record.Last = kept + uint64(len(entries))
}

func (l *hostLog) AfterSync(done func()) { l.waiting = append(l.waiting, done) }

func (l *hostLog) Truncate(index uint64) {
	at := record.EntryID{Index: index, Term: l.Term(index)}
	l.slots = l.slots[index-l.Truncated():]
	l.record.Truncated = at
	l.dirty = true
}

// evict drops from memory the entries up to the last that was applied.
func (l *hostLog) evict(applied uint64) {
	for index := applied; index > l.Truncated() && l.slot(index).entry != nil; index-- {
		l.slot(index).entry = nil
	}
}

// replace empties the log, and gives it another record.
func (l *hostLog) replace(with record.Log) {
	l.record = with
	l.slots = nil
	l.written = with.Last
	l.dirty = true
}

// expectRestore notes that the data is about to be replaced by a snapshot that ends at last.
func (l *hostLog) expectRestore(last record.EntryID) {
	l.record.Restoring = last
	l.dirty = true
}

// restartAt empties the log, to go on from a snapshot that ends at last. It keeps the vote.
func (l *hostLog) restartAt(last record.EntryID) {
	l.replace(record.Log{
		Self: l.record.Self, Term: max(l.record.Term, last.Term), Vote: l.record.Vote,
		Commit: last.Index, Truncated: last, Last: last.Index,
	})
}

// pending reports whether flush has anything to do.
func (l *hostLog) pending() bool { return l.dirty || len(l.waiting) > 0 }

// flush makes the log durable, and then calls those who waited for that.
func (l *hostLog) flush() error {
	if l.dirty {
		if err := l.storage.WriteLog(l.changes()); err != nil {
			return errors.Wrap(err, "writing the log")
		}
		l.stored, l.written = l.record, l.Last()
		l.dirty = false
	}
	waiting := l.waiting
	l.waiting = nil
	for _, done := range waiting {
		done()
	}
	return nil
}

// changes returns the write that brings the storage up to date.
func (l *hostLog) changes() LogWrite {
	w := LogWrite{Range: l.id, Record: record.Encode(&l.record), First: l.written + 1}
	for index := w.First; index <= l.Last(); index++ {
		e := l.slot(index).entry
		w.Entries = append(w.Entries, record.Encode(&record.Entry{ID: record.EntryID(IDOf(e)), Type: int32(e.GetType()), Data: e.GetData()}))
	}
	first, last := l.stored.Truncated.Index+1, l.stored.Last
	for index := first; index <= min(last, l.Truncated()); index++ {
		w.Drop = append(w.Drop, index)
	}
	for index := max(first, l.Last()+1); index <= last; index++ {
		w.Drop = append(w.Drop, index)
	}
	return w
}
