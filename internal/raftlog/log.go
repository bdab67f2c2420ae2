// Package raftlog is Raft's storage on Pebble.
//
// A Log adds its writes to the caller's batch and at once answers as if they
// were made. That is safe because entries stay in memory until the caller
// releases them. It is for one goroutine.
package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/disk"
	"github.com/rangekit/rangekit/internal/keys"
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

// Log is one replica's log and hard state.
type Log struct {
	disk      *disk.Disk
	id        rangedesc.RangeID
	hard      wire.HardState
	truncated wire.EntryID
	metas     []meta          // Of every entry after truncated.
	bytes     int64           // The sum of their costs.
	tail      []*raftpb.Entry // The last entries.
}

type meta struct {
	term uint64
	cost int64
}

// New returns an empty log that follows start.
func New(d *disk.Disk, id rangedesc.RangeID, hard wire.HardState, start wire.EntryID) *Log {
	return &Log{disk: d, id: id, hard: hard, truncated: start}
}

// Load reads a log from the disk.
func Load(d *disk.Disk, id rangedesc.RangeID) (*Log, error) {
	l := &Log{disk: d, id: id}
	_, err1 := d.Record(keys.HardState.Of(id), &l.hard)
	_, err2 := d.Record(keys.Truncated.Of(id), &l.truncated)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return l, l.scan(l.truncated.Index+1, keys.Log.AllOf(id).End, func(_, term uint64, _ byte, data []byte) bool {
		l.note(term, data)
		return true
	})
}

// scan visits the stored entries from lo on, and checks that none is missing.
func (l *Log) scan(lo uint64, end []byte, visit func(index, term uint64, kind byte, data []byte) bool) error {
	var damage error
	next := lo
	err := disk.Scan(l.disk.DB, keys.Bounds{Start: keys.Log.At(l.id, lo), End: end}, func(key, value []byte) bool {
		if !slices.Equal(key, keys.Log.At(l.id, next)) || len(value) < headerBytes {
			damage = fmt.Errorf("entry %d of %v's log is missing or damaged", next, l.id)
			return false
		}
		next++
		return visit(next-1, binary.BigEndian.Uint64(value[1:]), value[0], value[headerBytes:])
	})
	return errors.Join(err, damage)
}

func (l *Log) note(term uint64, data []byte) {
	m := meta{term, int64(len(data) + overhead)}
	l.metas, l.bytes = append(l.metas, m), l.bytes+m.cost
}

// Hard returns the hard state as last saved.
func (l *Log) Hard() wire.HardState { return l.hard }

// Truncated returns the index of the last entry that was dropped.
func (l *Log) Truncated() uint64 { return l.truncated.Index }

// Last returns the index of the last entry.
func (l *Log) Last() uint64 { return l.truncated.Index + uint64(len(l.metas)) }

// Bytes returns roughly what the log takes on disk.
func (l *Log) Bytes() int64 { return l.bytes }

// Cached returns how many of those bytes are in memory too.
func (l *Log) Cached() int64 { return cost(l.metas[len(l.metas)-len(l.tail):]) }

// Holds reports whether the log has, or ends its truncation at, this entry.
func (l *Log) Holds(e wire.EntryID) bool {
	term, err := l.Term(e.Index)
	return err == nil && term == e.Term
}

// SaveHard writes the hard state.
func (l *Log) SaveHard(b disk.Batch, hard wire.HardState) {
	l.hard = hard
	b.PutRecord(keys.HardState.Of(l.id), &hard)
}

// SaveStart writes all there is of a new log.
func (l *Log) SaveStart(b disk.Batch) {
	l.SaveHard(b, l.hard)
	b.PutRecord(keys.Truncated.Of(l.id), &l.truncated)
}

// Append writes entries, in place of any from their first index on.
func (l *Log) Append(b disk.Batch, entries []*raftpb.Entry) {
	first, last := entries[0].GetIndex(), l.Last()
	if replaced := int(last + 1 - first); replaced > 0 {
		keep := len(l.metas) - replaced
		l.bytes -= cost(l.metas[keep:])
		// Raft may still hold slices of the tail, so it must not be overwritten.
		l.metas, l.tail = l.metas[:keep], slices.Clip(l.tail[:max(0, len(l.tail)-replaced)])
	}
	for _, e := range entries {
		value := b.Reserve(keys.Log.At(l.id, e.GetIndex()), headerBytes+len(e.GetData()))
		value[0] = byte(e.GetType())
		binary.BigEndian.PutUint64(value[1:], e.GetTerm())
		copy(value[headerBytes:], e.GetData())
		l.note(e.GetTerm(), e.GetData())
	}
	l.tail = append(l.tail, entries...)
	l.drop(b, l.Last()+1, last+1)
}

// Release lets the entries up to index, which must be on the disk, leave memory.
func (l *Log) Release(index uint64) {
	switch keep := int(l.Last() - min(index, l.Last())); {
	case keep == 0:
		l.tail = nil
	case keep < len(l.tail):
		l.tail = slices.Clone(l.tail[len(l.tail)-keep:])
	}
}

// Truncate drops the entries up to index, which must have been applied.
func (l *Log) Truncate(b disk.Batch, index uint64) {
	n := index - l.truncated.Index
	l.drop(b, l.truncated.Index+1, index+1)
	l.Release(index)
	l.truncated = wire.EntryID{Index: index, Term: l.metas[n-1].term}
	l.bytes -= cost(l.metas[:n])
	l.metas = append([]meta(nil), l.metas[n:]...)
	b.PutRecord(keys.Truncated.Of(l.id), &l.truncated)
}

// Erase adds to b the deletion of every entry. The log must not be used again
// once b is written.
func (l *Log) Erase(b disk.Batch) { l.drop(b, l.truncated.Index+1, l.Last()+1) }

func (l *Log) drop(b disk.Batch, lo, hi uint64) {
	if hi > lo+fewEntries {
		b.DropAll(keys.Bounds{Start: keys.Log.At(l.id, lo), End: keys.Log.At(l.id, hi)})
		return
	}
	for i := lo; i < hi; i++ {
		b.Drop(keys.Log.At(l.id, i))
	}
}

func cost(metas []meta) (sum int64) {
	for _, m := range metas {
		sum += m.cost
	}
	return sum
}

// Entries implements raft.Storage. Raft compares its errors with ==, so they
// go back bare.
func (l *Log) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	if lo <= l.truncated.Index {
		return nil, raft.ErrCompacted
	} else if hi > l.Last()+1 {
		return nil, raft.ErrUnavailable
	}
	var size uint64
	for i := lo; i < hi; i++ {
		if size += uint64(l.metas[i-l.truncated.Index-1].cost); size > maxSize && i > lo {
			hi = i
		}
	}
	cached := l.Last() + 1 - uint64(len(l.tail))
	if lo >= cached {
		return slices.Clip(l.tail[lo-cached : hi-cached]), nil
	}
	entries := make([]*raftpb.Entry, 0, hi-lo)
	err := l.scan(lo, keys.Log.At(l.id, min(hi, cached)), func(index, term uint64, kind byte, data []byte) bool {
		entries = append(entries, &raftpb.Entry{Index: &index, Term: &term, Type: raftpb.EntryType(kind).Enum(), Data: slices.Clone(data)})
		return true
	})
	if hi > cached {
		entries = append(entries, l.tail[:hi-cached]...)
	}
	if err == nil && uint64(len(entries)) != hi-lo {
		err = fmt.Errorf("entries %d to %d of %v's log are not all there", lo, hi-1, l.id)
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
		return l.metas[i-l.truncated.Index-1].term, nil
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
