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

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Origin is where the log of every new range begins. It is above zero so that a
// replica with no state needs a snapshot, and is never sent the log instead.
func Origin() raftgroup.EntryID { return raftgroup.EntryID{Index: 10, Term: 5} }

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
	hard      raftgroup.HardState
	truncated raftgroup.EntryID
	metas     []meta          // One for each entry after truncated, in order.
	dropped   int64           // The total cost of the entries that have been truncated.
	spilled   uint64          // The last index that does not depend on the journal.
	journaled uint64          // The segment of the log's last journal record, or zero if that is spilled.
	tail      []*raftpb.Entry // The last entries: at least those after spilled.
	damage    error           // Why Load could not read the spilled entries. See Damage.
}

// meta is what a log keeps in memory of each entry. An entry's cost is the length of its
// data plus overhead.
type meta struct {
	term    uint64
	sum     int64  // The total cost of this entry and of all before it.
	segment uint64 // The segment of the journal that the entry was written to.
}

// Writes is where a log's writes go.
type Writes interface {
	// Batch returns the write that the store will make to Pebble next.
	Batch() disk.Batch
	Journal() *Journal
}

// New returns an empty log that follows start. If that is zero, it can only vote.
func New(d *disk.Disk, id rangedesc.RangeID, hard raftgroup.HardState, start raftgroup.EntryID) *Log {
	return &Log{disk: d, id: id, epoch: rand.Uint64(), hard: hard, truncated: start, spilled: start.Index}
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
func (l *Log) Hard() raftgroup.HardState { return l.hard }

// Truncated returns the index of the last entry that was dropped.
func (l *Log) Truncated() uint64 { return l.truncated.Index }

// Last returns the index of the last entry.
func (l *Log) Last() uint64 { return l.truncated.Index + uint64(len(l.metas)) }

// BytesAfter returns roughly what the entries after index take on disk.
func (l *Log) BytesAfter(index uint64) int64 { return l.sum(l.Last()) - l.sum(index) }

// Bytes is BytesAfter for the whole log.
func (l *Log) Bytes() int64 { return l.BytesAfter(0) }

// Cached returns how many of the log's Bytes are in memory too.
func (l *Log) Cached() int64 { return l.BytesAfter(l.firstCached() - 1) }

// Journaled reports whether the journal has records of the log that are not spilled.
func (l *Log) Journaled() bool { return l.journaled != 0 }

// SaveStart adds to b a new log's hard state and starting point.
func (l *Log) SaveStart(b disk.Batch) {
	b.PutRecord(keys.HardState.Of(l.id), &l.hard)
	l.saveTruncated(b)
}

func (l *Log) saveTruncated(b disk.Batch) {
	b.PutRecord(keys.Truncated.Of(l.id), &wire.LogStart{Index: l.truncated.Index, Term: l.truncated.Term, Epoch: l.epoch})
}

// Save writes the hard state, and entries in place of any from their first index
// on. It reports whether that went to Pebble, and not to the journal.
func (l *Log) Save(w Writes, hard raftgroup.HardState, entries []*raftpb.Entry) (toPebble bool) {
	l.hard = hard
	switch {
	case l.truncated.Index == 0:
		w.Batch().PutRecord(keys.HardState.Of(l.id), &l.hard)
		return true
	case len(entries) > 0 && entries[0].GetIndex() <= l.Last():
		l.replace(w.Batch(), entries)
		return true
	}
	segment := w.Journal().add(wire.LogRecord{Range: l.id, Epoch: l.epoch, Hard: hard, Index: l.Last() + 1}, entries)
	l.extend(entries, segment)
	return false
}

func (l *Log) extend(entries []*raftpb.Entry, segment uint64) {
	for _, e := range entries {
		l.note(e.GetTerm(), e.GetData(), segment)
	}
	l.tail = append(l.tail, entries...)
	l.journaled = segment
}

func (l *Log) replace(b disk.Batch, entries []*raftpb.Entry) {
	keep := entries[0].GetIndex() - 1
	l.drop(b, keep+1+uint64(len(entries)), l.spilled+1)
	// Raft may still hold slices of the tail, so it must not be overwritten.
	l.tail = slices.Clip(l.tail[:max(keep+1, l.firstCached())-l.firstCached()])
	l.metas = l.metas[:keep-l.truncated.Index]
	l.spilled = min(l.spilled, keep)
	l.epoch = rand.Uint64()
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
	b.PutRecord(keys.HardState.Of(l.id), &hard)
	if l.journaled <= segment {
		l.journaled = 0
	}
}

// Release lets the spilled entries leave memory. They can be read back once their
// batches have been written.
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
	l.truncated = raftgroup.EntryID{Index: index, Term: last.term}
	l.dropped = last.sum
	l.spilled = max(l.spilled, index)
	l.saveTruncated(b)
}

// Erase adds to b the deletion of every entry. The log must not be used again
// once b is written.
func (l *Log) Erase(b disk.Batch) {
	if l.damage != nil {
		b.DropAll(l.Stored())
		return
	}
	l.drop(b, l.truncated.Index+1, l.spilled+1)
}

func (l *Log) drop(b disk.Batch, lo, hi uint64) {
	if hi > lo+fewEntries {
		b.DropAll(keys.Bounds{Start: keys.Log.At(l.id, lo), End: keys.Log.At(l.id, hi)})
		return
	}
	for i := lo; i < hi; i++ {
		b.Drop(keys.Log.At(l.id, i))
	}
}

// Term returns the term of an entry from Truncated to Last.
func (l *Log) Term(index uint64) uint64 {
	if index == l.truncated.Index {
		return l.truncated.Term
	}
	return l.meta(index).term
}
