package apply

import (
	"context"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// sortedWrites passes writes of single keys to add, in key order.
type sortedWrites func(add func(write) error) error

// writeSorted makes one atomic write of about size bytes: as tables if that is worth it, or else
// as a batch. applied is called after the writes, and gives the range's record.
func writeSorted(ctx context.Context, e *engine.Engine, id rangedesc.RangeID, size int, writes sortedWrites, applied func() *wire.Applied) error {
	if !e.WorthIngesting(size) {
		fill := func(b disk.Batch) error { return writes(func(w write) error { return w.to(b.Batch) }) }
		return writeBatch(e, id, size, fill, applied)
	}
	t := e.Disk().NewTables(disk.Flushed)
	defer func() { _ = t.Discard() }() // What it leaves goes when the store is next opened.
	err := writes(func(w write) error {
		if err := t.Fit(w.key(), w.value()); err != nil {
			return err
		}
		if w.kind == del {
			return t.Delete(w.key())
		}
		return t.Set(w.key(), w.value())
	})
	if err != nil {
		return err
	}
	if err := t.Next(); err != nil {
		return err
	}
	if err := t.Set(keys.Applied.Of(id), wire.Encode(applied())); err != nil {
		return err
	}
	return e.Ingest(ctx, t)
}

func writeBatch(e *engine.Engine, id rangedesc.RangeID, size int, fill func(disk.Batch) error, applied func() *wire.Applied) error {
	b := e.Disk().BatchOfSize(size + 1<<8)
	if err := fill(b); err != nil {
		return errs.Join(err, b.Close())
	}
	b.PutRecord(keys.Applied.Of(id), applied())
	return e.Write(b)
}
