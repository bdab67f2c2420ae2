package disk

import (
	"bytes"
	"context"
	"io/fs"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// An ingest reads the older tables at its edges, and Pebble copes badly if it cannot:
//
//   - At the ends of a wipe it ignores the error, and drops the rest of that table, which
//     holds other replicas' keys. So a wipe is made only if its ends have just been read.
//   - Where each new table starts, it returns the error. But if it has queued the ingest, every
//     flush then fails, and the next Open never returns. So such an ingest is not queued.

// Probe reads what an ingest would that wipes these bounds, if they are not zero, and has
// tables with these first keys. It returns the first error.
func (d *Disk) Probe(wipe keys.Bounds, starts ...[]byte) error {
	tables, err := d.Tables()
	if err != nil {
		return err
	}
	edges := append([][]byte{wipe.End}, starts...)
	for _, t := range tables {
		if err := d.probeTable(t, wipe.Start, edges); err != nil {
			return err
		}
	}
	return nil
}

// probeTable seeks backwards from one key and forwards from the others, where they cut t.
// It reads the file, since a block that is cached now may not be when Pebble needs it.
func (d *Disk) probeTable(t Table, before []byte, from [][]byte) error {
	if !cuts(before, t.Bounds) && !slices.ContainsFunc(from, func(key []byte) bool { return cuts(key, t.Bounds) }) {
		return nil
	}
	err := d.readTable(context.Background(), t.Path, func(r *sstable.Reader) error {
		it, err := r.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
		if err != nil {
			return err
		}
		if cuts(before, t.Bounds) {
			it.SeekLT(before, 0)
		}
		for _, key := range from {
			if cuts(key, t.Bounds) && it.Error() == nil {
				it.SeekGE(key, 0)
			}
		}
		return errs.Join(it.Error(), it.Close())
	})
	if errors.Is(err, fs.ErrNotExist) {
		if damage, err := d.lostFile(t, err); damage == nil {
			return err
		}
	}
	if IsDamage(err) {
		d.Suspect(t.Path, err)
	}
	return err
}

// cuts reports whether bounds has keys both before key and from it on.
func cuts(key []byte, bounds keys.Bounds) bool {
	return bounds.Contains(key) && !bytes.Equal(key, bounds.Start)
}

// probeQueued is Probe for an ingest that a crash has left in Pebble's log.
func (d *Disk) probeQueued(q queuedIngest) error {
	ctx := context.Background()
	var all [][]byte
	for _, n := range q.tables {
		err := d.readTable(ctx, d.FS.PathJoin(d.Dir, tableName(n)), func(r *sstable.Reader) error {
			starts, err := startsOf(ctx, r)
			all = append(all, starts...)
			return err
		})
		if err != nil {
			return err
		}
	}
	return d.Probe(q.wipe, all...)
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

// unqueued runs an ingest or an excise that Pebble must make at once, after any flush
// that it needs. If that meets damage, it fails and has changed nothing.
func (d *Disk) unqueued(ingest func() error) error {
	d.noQueue.Store(true)
	defer d.noQueue.Store(false)
	return ingest()
}
