// Package raftlog is Raft's storage.
//
// A log has two parts. What is appended goes to the store's journal, and stays in
// memory. What is still wanted when the journal needs the room, or when its range
// comes to rest, is spilled to Pebble.
//
// Within one epoch a log only grows at its end and its hard state only advances.
// So whatever a crash leaves of each part, their union is the log. Anything else,
// such as replacing entries, is written to Pebble whole, under a new epoch. That
// voids the journal's records of the old one.
package raftlog

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Origin is where the log of every new range begins. It is above zero so that a
// replica with no state needs a snapshot, and is never sent the log instead.
func Origin() wire.EntryID { return wire.EntryID{Index: 10, Term: 5} }

const (
	headerBytes = 9   // The entry's type and term.
	overhead    = 64  // What an entry is taken to cost beyond its data.
	fewEntries  = 512 // More than this are deleted with one tombstone.
)

// AllSegments is beyond any segment of the journal.
const AllSegments = math.MaxUint64

// Log is one replica's log and hard state. It adds its writes to the caller's
// batch or journal, and at once answers as if they were made. It is for one goroutine.
type Log struct {
	disk      *disk.Disk
	id        rangedesc.RangeID
	epoch     uint64
	hard      wire.HardState
	truncated wire.EntryID
	metas     []meta          // Of every entry after truncated.
	dropped   int64           // The sum of the costs of the entries before those.
	spilled   uint64          // The last index that does not depend on the journal.
	journaled uint64          // The segment of its last record, or zero if that is spilled.
	tail      []*raftpb.Entry // The last entries: at least those after spilled.
}

type meta struct {
	term    uint64
	sum     int64  // Of its cost and of all before it.
	segment uint64 // Where the journal has it.
}

// Writes is where a log's writes go.
type Writes interface {
	// Batch returns the write that the store will make to Pebble next.
	Batch() disk.Batch
	Journal() *Journal
}

// New returns an empty log that follows start. If that is zero, it can only vote.
func New(d *disk.Disk, id rangedesc.RangeID, hard wire.HardState, start wire.EntryID) *Log {
	return &Log{disk: d, id: id, epoch: rand.Uint64(), hard: hard, truncated: start, spilled: start.Index}
}

// scan visits the stored entries from lo on, and checks that none is missing.
func (l *Log) scan(lo uint64, end []byte, visit func(index, term uint64, kind byte, data []byte) bool) error {
	var damage error
	next := lo
	err := disk.Scan(l.disk.DB, keys.Bounds{Start: keys.Log.At(l.id, lo), End: end}, func(key, value []byte) bool {
		if !slices.Equal(key, keys.Log.At(l.id, next)) || len(value) < headerBytes {
			damage = l.missing(next)
			return false
		}
		next++
		return visit(next-1, binary.BigEndian.Uint64(value[1:]), value[0], value[headerBytes:])
	})
	return errors.Join(err, damage)
}

func (l *Log) missing(index uint64) error {
	return errors.Newf("entry %d of %v's log is missing or damaged", index, l.id)
}

func (l *Log) note(term uint64, data []byte, segment uint64) {
	l.metas = append(l.metas, meta{term, l.sum(l.Last()) + int64(len(data)+overhead), segment})
}

func (l *Log) meta(index uint64) meta { return l.metas[index-l.truncated.Index-1] }

func (l *Log) sum(index uint64) int64 {
	if index <= l.truncated.Index {
		return l.dropped
	}
	return l.meta(index).sum
}

// firstCached returns the index of the tail's first entry.
func (l *Log) firstCached() uint64 { return l.Last() + 1 - uint64(len(l.tail)) }

// Hard returns the hard state as last saved.
func (l *Log) Hard() wire.HardState { return l.hard }

// Truncated returns the index of the last entry that was dropped.
func (l *Log) Truncated() uint64 { return l.truncated.Index }

// Last returns the index of the last entry.
func (l *Log) Last() uint64 { return l.truncated.Index + uint64(len(l.metas)) }

// BytesAfter returns roughly what the entries after index take on disk.
func (l *Log) BytesAfter(index uint64) int64 { return l.sum(l.Last()) - l.sum(index) }

// Bytes is BytesAfter for the whole log.
func (l *Log) Bytes() int64 { return l.BytesAfter(0) }

// Cached returns how many of those bytes are in memory too.
func (l *Log) Cached() int64 { return l.BytesAfter(l.firstCached() - 1) }

// Holds reports whether the log has, or ends its truncation at, this entry.
func (l *Log) Holds(e wire.EntryID) bool {
	term, err := l.Term(e.Index)
	return err == nil && term == e.Term
}

// SaveStart writes all there is of a new log.
func (l *Log) SaveStart(b disk.Batch) {
	b.PutRecord(keys.HardState.Of(l.id), &l.hard)
	l.saveTruncated(b)
}

func (l *Log) saveTruncated(b disk.Batch) {
	b.PutRecord(keys.Truncated.Of(l.id), &wire.LogStart{Index: l.truncated.Index, Term: l.truncated.Term, Epoch: l.epoch})
}

// Save writes the hard state, and entries in place of any from their first index
// on. It reports whether that went to Pebble, and not to the journal.
func (l *Log) Save(w Writes, hard wire.HardState, entries []*raftpb.Entry) (toPebble bool) {
	switch l.hard = hard; {
	case l.truncated.Index == 0:
		w.Batch().PutRecord(keys.HardState.Of(l.id), &l.hard)
		return true
	case len(entries) > 0 && entries[0].GetIndex() <= l.Last():
		l.replace(w.Batch(), entries)
		return true
	}
	l.extend(entries, w.Journal().add(wire.LogRecord{Range: l.id, Epoch: l.epoch, Hard: hard, Index: l.Last() + 1}, entries))
	return false
}

func (l *Log) extend(entries []*raftpb.Entry, segment uint64) {
	for _, e := range entries {
		l.note(e.GetTerm(), e.GetData(), segment)
	}
	l.tail, l.journaled = append(l.tail, entries...), segment
}

func (l *Log) replace(b disk.Batch, entries []*raftpb.Entry) {
	keep := entries[0].GetIndex() - 1
	l.drop(b, keep+1+uint64(len(entries)), l.spilled+1)
	// Raft may still hold slices of the tail, so it must not be overwritten.
	l.tail = slices.Clip(l.tail[:max(keep+1, l.firstCached())-l.firstCached()])
	l.metas, l.spilled, l.epoch = l.metas[:keep-l.truncated.Index], min(l.spilled, keep), rand.Uint64()
	l.extend(entries, AllSegments)
	l.Spill(b, AllSegments)
	l.saveTruncated(b)
}

// Spill adds to b what the log has in the journal's segments up to this one.
func (l *Log) Spill(b disk.Batch, segment uint64) {
	if l.journaled == 0 {
		return
	}
	for ; l.spilled < l.Last() && l.meta(l.spilled+1).segment <= segment; l.spilled++ {
		e := l.tail[l.spilled+1-l.firstCached()]
		value := b.Reserve(keys.Log.At(l.id, e.GetIndex()), headerBytes+len(e.GetData()))
		value[0] = byte(e.GetType())
		binary.BigEndian.PutUint64(value[1:], e.GetTerm())
		copy(value[headerBytes:], e.GetData())
	}
	hard := l.hard
	hard.Commit = min(hard.Commit, l.spilled) // The entries after that may not be durable yet.
	if b.PutRecord(keys.HardState.Of(l.id), &hard); l.journaled <= segment {
		l.journaled = 0
	}
}

// Release lets the spilled entries leave memory. Their batches must have been written.
func (l *Log) Release() { l.releaseTo(l.spilled) }

func (l *Log) releaseTo(index uint64) {
	if first := l.firstCached(); index >= first {
		l.tail = append([]*raftpb.Entry(nil), l.tail[index+1-first:]...)
	}
}

// Truncate drops the entries up to index, which must have been applied.
func (l *Log) Truncate(b disk.Batch, index uint64) {
	l.drop(b, l.truncated.Index+1, min(index, l.spilled)+1)
	l.releaseTo(index)
	last := l.meta(index)
	l.metas = append([]meta(nil), l.metas[index-l.truncated.Index:]...)
	l.truncated, l.dropped, l.spilled = wire.EntryID{Index: index, Term: last.term}, last.sum, max(l.spilled, index)
	l.saveTruncated(b)
}

// Erase adds to b the deletion of every entry. The log must not be used again
// once b is written.
func (l *Log) Erase(b disk.Batch) { l.drop(b, l.truncated.Index+1, l.spilled+1) }

func (l *Log) drop(b disk.Batch, lo, hi uint64) {
	if hi > lo+fewEntries {
		b.DropAll(keys.Bounds{Start: keys.Log.At(l.id, lo), End: keys.Log.At(l.id, hi)})
		return
	}
	for i := lo; i < hi; i++ {
		b.Drop(keys.Log.At(l.id, i))
	}
}

// Entries implements raft.Storage. Raft compares its errors with ==, so they
// go back bare.
func (l *Log) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	if lo <= l.truncated.Index {
		return nil, raft.ErrCompacted
	} else if hi > l.Last()+1 {
		return nil, raft.ErrUnavailable
	}
	for i := lo + 1; i < hi; i++ {
		if uint64(l.sum(i)-l.sum(lo-1)) > maxSize {
			hi = i
		}
	}
	cached := l.firstCached()
	if lo >= cached {
		return slices.Clip(l.tail[lo-cached : hi-cached]), nil
	}
	entries := make([]*raftpb.Entry, 0, hi-lo)
	err := l.scan(lo, keys.Log.At(l.id, min(hi, cached)), func(index, term uint64, kind byte, data []byte) bool {
		entries = append(entries, newEntry(index, term, raftpb.EntryType(kind), data))
		return true
	})
	if hi > cached {
		entries = append(entries, l.tail[:hi-cached]...)
	}
	if err == nil && uint64(len(entries)) != hi-lo {
		err = errors.AssertionFailedf("entries %d to %d of %v's log are not all there", lo, hi-1, l.id)
	}
	return entries, err
}

// Term implements raft.Storage.
func (l *Log) Term(i uint64) (uint64, error) {
	switch {
	case i < l.truncated.Index:
		return 0, raft.ErrCompacted
	case i == l.truncated.Index:
		return l.truncated.Term, nil
	case i > l.Last():
		return 0, raft.ErrUnavailable
	default:
		return l.meta(i).term, nil
	}
}

// FirstIndex implements raft.Storage.
func (l *Log) FirstIndex() (uint64, error) { return l.truncated.Index + 1, nil }

// LastIndex implements raft.Storage.
func (l *Log) LastIndex() (uint64, error) { return l.Last(), nil }

// Snapshot implements raft.Storage. Raft never gets one: the store sees who has
// fallen behind the log and sends its own. So a follower never enters Raft's
// snapshot state, which has no timeout.
func (l *Log) Snapshot() (*raftpb.Snapshot, error) {
	return nil, raft.ErrSnapshotTemporarilyUnavailable
}
