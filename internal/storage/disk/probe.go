package disk

import (
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// An ingest reads the older tables at its edges: where each of its own tables starts, and
// at both ends of what it wipes. If Pebble has queued the ingest, its log already has it
// by then. Damage at an edge then fails every flush, and the next Open never returns.
// So the edges are read first, and an ingest that may meet damage is not queued.

// Probe reads what an ingest with these edges would, and returns the first error. It may
// also return that of damage which another goroutine meets meanwhile.
func (d *Disk) Probe(ctx context.Context, edges ...[]byte) error {
	before := d.suspects.last.Load()
	for _, key := range edges {
		// Unlike an iterator, this reads what lies under a range tombstone too.
		err := d.db.ScanInternal(ctx, block.CategoryUnknown, key, successor(key), ignoreKey, nil, nil, nil, nil)
		if err != nil {
			return err
		}
		if met := d.suspects.last.Load(); met != before { // ScanInternal drops the errors of its reads.
			return met.Details
		}
		if err := d.seekBefore(key); err != nil {
			return err
		}
	}
	return nil
}

// probeQueued is Probe for an ingest that a crash has left in Pebble's log.
func (d *Disk) probeQueued(q queuedIngest) error {
	ctx, edges := context.Background(), q.wipe
	for _, n := range q.tables {
		err := d.readTable(ctx, d.FS.PathJoin(d.Dir, tableName(n)), func(r *sstable.Reader) error {
			starts, err := startsOf(ctx, r)
			edges = append(edges, starts...)
			return err
		})
		if err != nil {
			return err
		}
	}
	return d.Probe(ctx, edges...)
}

// startsOf returns a table's first key and the start of its first range tombstone, if it has those.
func startsOf(ctx context.Context, r *sstable.Reader) (starts [][]byte, _ error) {
	points, err := r.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return nil, err
	}
	if first := points.First(); first != nil {
		starts = append(starts, slices.Clone(first.K.UserKey))
	}
	if err := errs.Join(points.Error(), points.Close()); err != nil {
		return nil, err
	}
	tombstones, err := r.NewRawRangeDelIter(ctx, sstable.NoFragmentTransforms, sstable.NoReadEnv)
	if tombstones == nil {
		return starts, err
	}
	defer tombstones.Close()
	first, err := tombstones.First()
	if first != nil {
		starts = append(starts, slices.Clone(first.Start))
	}
	return starts, err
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
