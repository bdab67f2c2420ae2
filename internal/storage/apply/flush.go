package apply

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Flush is the writes of some entries on their way to the disk.
//
// Writing many at once is what makes them cheap. In key order, one iterator
// finds the sizes of the old values, and the memtable finds each place from the
// one before, where a write by itself costs two searches from the top. With enough
// of them, they make a table of their own and need no memtable at all.
type Flush struct {
	Applied wire.Applied // Its size is as of the previous flush until Write updates it.

	disk   *disk.Disk
	id     rangedesc.RangeID
	span   rangedesc.Span
	writes writeList
	ledger ledger
}

// StartFlush returns the flush of all that has been applied. It must be written
// and passed to Flushed before the next is started.
func (r *Range) StartFlush() *Flush {
	r.recent.startFlush()
	return &Flush{Applied: r.Applied, disk: r.overlay.disk, id: r.Desc.RangeID, span: r.Desc.Span, writes: r.overlay.startFlush()}
}

// Flushed frees the writes that f has put on the disk, and takes its size.
func (r *Range) Flushed(f *Flush) {
	r.recent.endFlush()
	r.overlay.endFlush()
	receipts := r.Applied.Stats.ReceiptBytes
	r.Applied.Stats = f.Applied.Stats
	r.Applied.Stats.ReceiptBytes = receipts
}

// Write makes one atomic write. It may run while the range applies more entries.
// After an error nothing was written, or the disk has failed. The replica must halt.
func (f *Flush) Write(ctx context.Context, e *engine.Engine) (err error) {
	f.ledger = newLedger(f.Applied.Stats, &f.writes)
	if f.writes.spans == 0 {
		err = writeSorted(ctx, e, f.id, f.writes.bytes, f.sorted, f.close)
	} else {
		err = writeBatch(e, f.id, f.writes.bytes, f.addInOrder, f.close)
	}
	if err != nil {
		return &StorageError{err}
	}
	return nil
}

// Largest returns the length of the longest key, with its value, that it has written.
func (f *Flush) Largest() int64 { return f.ledger.largest }

// close returns the record that goes with the writes, once they have all been accounted for.
func (f *Flush) close() *wire.Applied {
	f.Applied.Stats = f.ledger.closing()
	return &f.Applied
}

// sorted accounts for the last write of each key and passes it to add, in order of key.
func (f *Flush) sorted(add func(write) error) (err error) {
	if f.writes.count == 0 {
		return nil
	}
	old, err := disk.Iter(f.disk.Reader(), keys.DataIn(f.span))
	if err != nil {
		return err
	}
	defer func() { err = errs.Join(err, old.Close()) }()
	// SeekPrefixGE uses the Bloom filters, which can save reading a block. But when many
	// writes fall in each block, SeekGE is faster, as it goes on from the previous key.
	const manyWrites, bytesApart = 4096, 2 << 10
	find := old.SeekPrefixGE
	if n := int64(f.writes.count) / f.ledger.every; n >= manyWrites && f.Applied.Stats.Bytes <= n*bytesApart {
		find = func(key []byte) bool { return old.SeekGE(key) && bytes.Equal(old.Key(), key) }
	}
	var group [64]write
	yielder := disk.NewYielder()
	for order := range slices.Chunk(f.writes.latest(), len(group)) {
		for i, k := range order { // In a loop of their own, these cache misses overlap.
			group[i] = f.writes.at(k.place)
		}
		for _, w := range group[:len(order)] {
			f.ledger.keep(w)
			if w.isData() && f.ledger.samples() && find(w.key()) {
				value := old.LazyValue()
				f.ledger.replace(w.key(), value.Len())
			}
			if err := cmp.Or(old.Error(), add(w)); err != nil {
				return err
			}
		}
		if len(order) == len(group) {
			yielder.Yield()
		}
	}
	return nil
}

// addInOrder is for writes that cannot be sorted, as some delete spans.
func (f *Flush) addInOrder(b disk.Batch) (err error) {
	replay := f.disk.Overlay()
	defer func() { err = errs.Join(err, replay.Close()) }()
	for _, w := range f.writes.all() {
		if w.isData() {
			replaced := keys.Bounds{Start: w.key(), End: w.value()}
			if w.kind != delSpan {
				replaced.End = append(w.key(), 0)
			}
			err = disk.Scan(replay, replaced, func(key, value []byte) bool {
				f.ledger.replace(key, len(value))
				return true
			})
		}
		err = errs.Join(err, w.to(replay))
		if err != nil {
			return err
		}
		f.ledger.keep(w)
	}
	return b.Apply(replay, nil)
}
