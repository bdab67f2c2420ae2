package raftlog

import (
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

// Limit lowers hi until the entries in [lo, hi) take at most maxBytes, or are only one.
func (l *Log) Limit(lo, hi, maxBytes uint64) uint64 {
	for i := lo + 1; i < hi; i++ {
		if uint64(l.sum(i)-l.sum(lo-1)) > maxBytes {
			return i
		}
	}
	return hi
}

// Tail returns the entries in [lo, hi), or false if the first is not in memory.
func (l *Log) Tail(lo, hi uint64) ([]*raftpb.Entry, bool) {
	first := l.firstCached()
	if lo < first {
		return nil, false
	}
	return slices.Clip(l.tail[lo-first : hi-first]), true
}

// ReadEntries returns the entries in [lo, hi), within Limit. It may wait for the disk.
func (l *Log) ReadEntries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	hi = l.Limit(lo, hi, maxBytes)
	cut := min(max(lo, l.firstCached()), hi)
	spilled, err := Read{disk: l.disk, id: l.id, lo: lo, hi: cut}.Run()
	tail, _ := l.Tail(cut, hi)
	return append(spilled, tail...), err
}

// Read is a read of spilled entries, which any goroutine may Run.
type Read struct {
	disk   *disk.Disk
	id     rangedesc.RangeID
	epoch  uint64
	lo, hi uint64
}

// PlanRead returns the read of about maxBytes of the entries that are not in memory,
// from lo on.
func (l *Log) PlanRead(lo, maxBytes uint64) Read {
	return Read{disk: l.disk, id: l.id, epoch: l.epoch, lo: lo, hi: l.Limit(lo, l.firstCached(), maxBytes)}
}

// Outdated reports whether the log has dropped or replaced entries since it planned r,
// so that r's result means nothing.
func (l *Log) Outdated(r Read) bool { return r.epoch != l.epoch || r.lo <= l.truncated.Index }

// Run returns all the entries, or an error.
func (r Read) Run() ([]*raftpb.Entry, error) {
	entries := make([]*raftpb.Entry, 0, r.hi-r.lo)
	err := scan(r.disk, r.id, r.lo, keys.Log.At(r.id, r.hi), func(index, term uint64, kind byte, data []byte) {
		entries = append(entries, newEntry(index, term, raftpb.EntryType(kind), data))
	})
	if next := r.lo + uint64(len(entries)); err == nil && next != r.hi {
		err = missing(r.id, next)
	}
	return entries, err
}

// scan visits a range's stored entries from lo on, and checks that they have no gap.
func scan(d *disk.Disk, id rangedesc.RangeID, lo uint64, end []byte, visit func(index, term uint64, kind byte, data []byte)) error {
	var damage error
	next := lo
	err := disk.Scan(d.Reader(), keys.Bounds{Start: keys.Log.At(id, lo), End: end}, func(key, value []byte) bool {
		if !slices.Equal(key, keys.Log.At(id, next)) || len(value) < headerBytes {
			damage = missing(id, next)
			return false
		}
		visit(next, binary.BigEndian.Uint64(value[1:]), value[0], value[headerBytes:])
		next++
		return true
	})
	return errs.Join(err, damage)
}

func missing(id rangedesc.RangeID, index uint64) error {
	return errors.Newf("entry %d of %v's log is missing or damaged", index, id)
}
