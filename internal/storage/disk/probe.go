package disk

import (
	"context"

	"github.com/cockroachdb/pebble/v2/sstable/block"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// An ingest reads the older tables at its edges: where each of its own tables starts, and
// at both ends of what it wipes. If Pebble has queued the ingest, its log already has it
// by then. Damage at an edge then fails every flush, and the next Open never returns.
// So the edges are read first, and an ingest that may meet damage is not queued.

// Probe reads what an ingest with these edges would, and returns the first error.
func (d *Disk) Probe(ctx context.Context, edges ...[]byte) error {
	for _, key := range edges {
		// Unlike an iterator, this reads what lies under a range tombstone too.
		err := d.db.ScanInternal(ctx, block.CategoryUnknown, key, successor(key), ignoreKey, nil, nil, nil, nil)
		if err != nil {
			return err
		}
		if err := d.seekBefore(key); err != nil {
			return err
		}
	}
	return nil
}

// ignoreKey has type parameters, since Pebble does not export the types that it is given.
func ignoreKey[Key, Value, Level any](Key, Value, Level) error { return nil }

// seekBefore reads the blocks that hold the last key of key's kind before it.
func (d *Disk) seekBefore(key []byte) error {
	it, err := Iter(d.db, keys.Bounds{Start: key[:1], End: key})
	if err != nil {
		return err
	}
	it.SeekLTWithLimit(key, key)
	return errs.Join(it.Error(), it.Close())
}

// unqueued runs an ingest or an excise that Pebble must make at once, after any flush
// that it needs. If that meets damage, it fails and has changed nothing.
func (d *Disk) unqueued(ingest func() error) error {
	d.noQueue.Store(true)
	defer d.noQueue.Store(false)
	return ingest()
}
