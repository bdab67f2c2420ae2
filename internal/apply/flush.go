package apply

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"

	"github.com/rangekit/rangekit/internal/disk"
	"github.com/rangekit/rangekit/internal/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Flush is the writes of some entries on their way to the disk.
//
// Writing many at once is what makes them cheap. In key order, one iterator
// finds the sizes of the old values, and the memtable finds each place from the
// one before, where a write by itself costs two searches from the top.
type Flush struct {
	Applied wire.Applied // Its size is right once it has been written.

	disk   *disk.Disk
	id     rangedesc.RangeID
	writes []write
	bytes  int
	spans  bool
}

// StartFlush returns the flush of all that has been applied. It must be written
// and passed to Flushed before the next is started.
func (r *Range) StartFlush() *Flush {
	o := &r.overlay
	return &Flush{Applied: r.Applied, disk: o.disk, id: r.Desc.RangeID, writes: slices.Clip(o.writes), bytes: o.bytes, spans: o.spans > 0}
}

// Flushed lets go of what f has written.
func (r *Range) Flushed(f *Flush) {
	r.overlay.drop(len(f.writes))
	r.Applied.Stats.Bytes = f.Applied.Stats.Bytes
}

// Write makes one atomic write. It may run while the range applies more entries.
// After an error nothing was written, and the replica must halt.
func (f *Flush) Write() error {
	b, add := disk.Batch{Batch: f.disk.NewBatchWithSize(f.bytes + 1<<8)}, f.addSorted
	if f.spans {
		add = f.addInOrder
	}
	if len(f.writes) > 0 {
		if err := add(b); err != nil {
			return &StorageError{errors.Join(err, b.Close())}
		}
	}
	b.PutRecord(keys.Applied.Of(f.id), &f.Applied)
	if err := f.disk.Write(b, false); err != nil {
		return &StorageError{err}
	}
	return nil
}

// replace accounts for a stored key that a write does away with.
func (f *Flush) replace(key []byte, valueLen int) {
	f.Applied.Stats.Bytes -= Count(key, valueLen).Bytes
}

func (f *Flush) keep(w write) {
	if w.kind == set {
		f.Applied.Stats.Bytes += Count(w.key(), len(w.value())).Bytes
	}
}

func (f *Flush) addSorted(b disk.Batch) error {
	const yieldEvery = 256
	old, err := disk.Iter(f.disk.DB, keys.Data.All())
	if err != nil {
		return err
	}
	order := sorted(f.writes)
	for i, at := range order {
		w := f.writes[at.index]
		if i+1 < len(order) && order[i+1].short == at.short && bytes.Equal(w.key(), f.writes[order[i+1].index].key()) {
			continue
		}
		if f.keep(w); w.isData() && old.SeekPrefixGE(w.key()) {
			value := old.LazyValue()
			f.replace(w.key(), value.Len())
		}
		if err = cmp.Or(old.Error(), w.to(b.Batch)); err != nil {
			break
		} else if i%yieldEvery == yieldEvery-1 {
			runtime.Gosched() // Requests should not wait a whole time slice for this.
		}
	}
	return errors.Join(err, old.Close())
}

type position struct {
	short uint64 // The first bytes of the key in which any keys differ.
	index int
}

// sorted returns the writes' positions in order of key, and then of time.
func sorted(writes []write) []position {
	shared := writes[0].key()
	for _, w := range writes {
		for !bytes.HasPrefix(w.key(), shared) {
			shared = shared[:len(shared)-1]
		}
	}
	order := make([]position, len(writes))
	for i, w := range writes {
		var short [8]byte
		copy(short[:], w.key()[len(shared):])
		order[i] = position{binary.BigEndian.Uint64(short[:]), i}
	}
	slices.SortFunc(order, func(a, b position) int {
		if a.short != b.short {
			return cmp.Compare(a.short, b.short)
		}
		return cmp.Or(bytes.Compare(writes[a.index].key(), writes[b.index].key()), a.index-b.index)
	})
	return order
}

// addInOrder is for writes that cannot be sorted, as some delete spans.
func (f *Flush) addInOrder(b disk.Batch) (err error) {
	replay := f.disk.NewIndexedBatch()
	defer func() { err = errors.Join(err, replay.Close()) }()
	for _, w := range f.writes {
		if w.isData() {
			replaced := keys.Bounds{Start: w.key(), End: w.value()}
			if w.kind != delSpan {
				replaced.End = append(w.key(), 0)
			}
			err = disk.Scan(replay, replaced, func(key, value []byte) bool {
				f.replace(key, len(value))
				return true
			})
		}
		if err = errors.Join(err, w.to(replay)); err != nil {
			return err
		}
		f.keep(w)
	}
	return b.Apply(replay, nil)
}
