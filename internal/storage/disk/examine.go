package disk

import (
	"bytes"
	"context"
	"io/fs"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/block/blockkind"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// examine reads a table from its file, past Pebble's caches, and returns its damage or
// nil. Pebble reports only the bounds of the whole table, which may hold many replicas.
func (d *Disk) examine(ctx context.Context, t Table) (*Damage, error) {
	lost := t.Bounds
	err := d.readTable(ctx, t.Path, func(r *sstable.Reader) (err error) {
		if err := checkMetadata(ctx, r); err != nil {
			return err
		}
		lost, err = unreadable(r, t.Bounds)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return d.lostFile(t, err)
	}
	if IsDamage(err) {
		return &Damage{Bounds: lost, Cause: errs.Wrapf(err, "%q is damaged", t.Path)}, nil
	}
	return nil, err
}

// lostFile returns the damage of a table whose file is gone, or nil if a compaction
// has done away with the table meanwhile.
func (d *Disk) lostFile(t Table, cause error) (*Damage, error) {
	live, err := d.Tables()
	if !slices.ContainsFunc(live, func(other Table) bool { return other.Path == t.Path }) {
		return nil, err
	}
	return &Damage{Bounds: t.Bounds, Cause: cause}, nil
}

// readTable calls read with a reader of the file at path that uses no cache.
func (d *Disk) readTable(ctx context.Context, path string, read func(*sstable.Reader) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	f, err := d.FS.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(f)
	if err != nil {
		return errs.Join(err, f.Close())
	}
	r, err := sstable.NewReader(ctx, readable, d.options.MakeReaderOptions())
	if err != nil {
		return errs.Join(err, readable.Close())
	}
	defer func() { _ = r.Close() }() // It was only read.
	return read(r)
}

// checkMetadata reads the blocks that speak for the whole table.
func checkMetadata(ctx context.Context, r *sstable.Reader) error {
	layout, err := r.Layout() // This reads the index.
	if err != nil {
		return err
	}
	handles := []block.Handle{layout.Properties, layout.RangeDel}
	for _, filter := range layout.Filter {
		handles = append(handles, filter.Handle)
	}
	for _, h := range handles {
		if h.Length == 0 {
			continue
		}
		buffer, err := r.BlockReader().Read(ctx, block.NoReadEnv, nil, h, blockkind.Metadata, func(*block.Metadata, []byte) error { return nil })
		if err != nil {
			return err
		}
		buffer.Release()
	}
	return nil
}

// unreadable reads the keys in bounds. With an error, it returns the part of bounds that
// runs from the last key before the first bad block to the first key after the last.
// A seek to before that start, or to that end, reads only good blocks.
func unreadable(r *sstable.Reader, bounds keys.Bounds) (lost keys.Bounds, err error) {
	it, err := r.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return bounds, err
	}
	defer func() { _ = it.Close() }() // It only repeats the errors of reads.

	start := slices.Clone(bounds.Start)
	for kv := it.SeekGE(bounds.Start, 0); kv != nil && bounds.Contains(kv.K.UserKey); kv = it.Next() {
		start = append(start[:0], kv.K.UserKey...)
	}
	damage := it.Error()
	if !IsDamage(damage) {
		return bounds, damage
	}
	end := slices.Clone(bounds.End)
	for kv := it.SeekLT(bounds.End, 0); kv != nil && bytes.Compare(kv.K.UserKey, start) > 0; kv = it.Prev() {
		end = append(end[:0], kv.K.UserKey...)
	}
	return keys.Bounds{Start: start, End: end}, damage
}
