package disk

import (
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
)

// Batch is a write that is not indexed, so adding to it cannot fail.
type Batch struct{ *pebble.Batch }

// Batch returns an empty write.
func (d *Disk) Batch() Batch { return Batch{d.db.NewBatch()} }

// BatchOfSize is Batch with room for so many bytes.
func (d *Disk) BatchOfSize(bytes int) Batch { return Batch{d.db.NewBatchWithSize(bytes)} }

// Reader returns what is on the disk, for Get, Iter and Scan.
func (d *Disk) Reader() pebble.Reader { return d.db }

// Overlay returns an empty batch through which the disk can be read. It is never committed.
func (d *Disk) Overlay() *pebble.Batch { return d.db.NewIndexedBatch() }

// Reserve adds key with a value of this size, which the caller must fill in
// before it uses the batch again.
func (b Batch) Reserve(key []byte, size int) []byte {
	op := b.SetDeferred(len(key), size)
	copy(op.Key, key)
	return op.Value
}

// Put sets key to value.
func (b Batch) Put(key, value []byte) { copy(b.Reserve(key, len(value)), value) }

// PutRecord sets key to m.
func (b Batch) PutRecord(key []byte, m wire.Message) { wire.Fill(b.Reserve(key, m.Size()), m) }

// PutNumber sets key to n.
func (b Batch) PutNumber(key []byte, n uint64) { binary.BigEndian.PutUint64(b.Reserve(key, 8), n) }

// Drop deletes key.
func (b Batch) Drop(key []byte) { copy(b.DeleteDeferred(len(key)).Key, key) }

// DropAll deletes the keys in bounds with one tombstone.
func (b Batch) DropAll(bounds keys.Bounds) { _ = b.DeleteRange(bounds.Start, bounds.End, nil) }

// Write commits b, which it closes, and with sync waits until all is durable.
func (d *Disk) Write(b Batch, sync bool) error {
	var err error
	if !sync {
		d.throttle()
		d.reclaimer.noteBatch(b)
		err = d.db.Apply(b.Batch, pebble.NoSync)
		d.iters.writes.Add(1)
	} else {
		err = d.StartSync(b)
		if err == nil {
			err = b.SyncWait()
		}
	}
	d.Fail(errs.Join(err, b.Close()))
	return d.Err()
}

// StartSync commits b and starts to sync. The caller must call its SyncWait.
func (d *Disk) StartSync(b Batch) error {
	d.throttle()
	d.reclaimer.noteBatch(b)
	defer d.iters.writes.Add(1)
	_ = b.LogData(nil, nil) // Pebble skips an empty batch.
	return d.db.ApplyNoSyncWait(b.Batch, pebble.Sync)
}

// Get returns a copy of key's value in r.
func Get(r pebble.Reader, key []byte) (value []byte, found bool, err error) {
	value, closer, err := r.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	return slices.Clone(value), true, closer.Close()
}

// Record decodes key's value into m, which it leaves alone if there is none.
func (d *Disk) Record(key []byte, m wire.Message) (found bool, err error) {
	value, found, err := Get(d.db, key)
	if found && err == nil {
		err = m.Unmarshal(value)
	}
	if err != nil {
		return false, errors.Wrapf(err, "reading record %x", key)
	}
	return found, nil
}

// Number returns what PutNumber set key to, or zero.
func (d *Disk) Number(key []byte) (uint64, error) {
	value, found, err := Get(d.db, key)
	if err != nil || !found {
		return 0, err
	}
	if len(value) != 8 {
		return 0, errors.Newf("record %x is not a number", key)
	}
	return binary.BigEndian.Uint64(value), nil
}

// Iter returns an iterator over bounds.
func Iter(r pebble.Reader, bounds keys.Bounds) (*pebble.Iterator, error) {
	return r.NewIter(&pebble.IterOptions{LowerBound: bounds.Start, UpperBound: bounds.End, UseL6Filters: true})
}

// Walker is Walk or WalkReverse.
type Walker func(it *pebble.Iterator, bounds keys.Bounds, visit func(key, value []byte) bool) error

// Walk visits the keys in bounds, until visit returns false. It resets the bounds of
// the iterator, which the caller still owns.
func Walk(it *pebble.Iterator, bounds keys.Bounds, visit func(key, value []byte) bool) error {
	it.SetBounds(bounds.Start, bounds.End)
	return walk(it, it.First(), (*pebble.Iterator).Next, visit)
}

// WalkReverse is Walk from the last key to the first.
func WalkReverse(it *pebble.Iterator, bounds keys.Bounds, visit func(key, value []byte) bool) error {
	it.SetBounds(bounds.Start, bounds.End)
	return walk(it, it.Last(), (*pebble.Iterator).Prev, visit)
}

func walk(it *pebble.Iterator, valid bool, step func(*pebble.Iterator) bool, visit func(key, value []byte) bool) error {
	for ; valid; valid = step(it) {
		value, err := it.ValueAndErr()
		if err != nil || !visit(it.Key(), value) {
			return err
		}
	}
	return it.Error()
}

// Scan is Walk on an iterator of its own.
func Scan(r pebble.Reader, bounds keys.Bounds, visit func(key, value []byte) bool) error {
	return ScanWith(Walk, r, bounds, visit)
}

// ScanWith is Scan in either direction.
func ScanWith(walk Walker, r pebble.Reader, bounds keys.Bounds, visit func(key, value []byte) bool) (err error) {
	it, err := Iter(r, bounds)
	if err != nil {
		return err
	}
	defer func() { err = errs.Join(err, it.Close()) }()
	return walk(it, bounds, visit)
}

// Few returns the keys that r has in bounds, or false if they are too many to
// delete one by one. That is worth some trouble: each range tombstone slows
// every read until it is flushed.
func Few(r pebble.Reader, bounds keys.Bounds) (found [][]byte, few bool, err error) {
	const mostKeys, mostBytes = 1024, 1 << 20
	size, few := 0, true
	err = Scan(r, bounds, func(key, value []byte) bool {
		found = append(found, slices.Clone(key))
		size += len(key) + len(value)
		few = len(found) <= mostKeys && size <= mostBytes
		return few
	})
	return found, few, err
}

// Clear adds to b the deletion of what the disk now has in each of the bounds.
// It needs no read to succeed, so a replica with corrupt data can be removed.
func (d *Disk) Clear(b Batch, all ...keys.Bounds) {
	for _, bounds := range all {
		found, few, err := Few(d.db, bounds)
		if err != nil || !few {
			b.DropAll(bounds)
			continue
		}
		for _, key := range found {
			b.Drop(key)
		}
	}
}
