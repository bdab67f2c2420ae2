package disk

import (
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/rangekit/rangekit/internal/errs"
)

// mostSampled is the length at which a sample is thinned to half.
const mostSampled = 128

// sample is evenly spaced picks from a sequence of writes of any length. A write does not
// know what it overwrites or deletes, so a few are looked up afterwards.
type sample struct {
	picks   []pick
	thinned int // How often it has been thinned. Each pick stands for 1<<thinned writes.
	skip    int // How many writes to pass over before the next pick.
}

type pick struct {
	key       []byte
	valueSize int
}

// offer tells s of the next write.
func (s *sample) offer(key []byte, valueSize int) {
	if s.skip > 0 {
		s.skip--
		return
	}
	if len(s.picks) == mostSampled {
		s.thin()
	}
	s.picks = append(s.picks, pick{slices.Clone(key), valueSize})
	s.skip = 1<<s.thinned - 1
}

// thin drops every other pick. It leaves the old ones as they were, for any copy of s.
func (s *sample) thin() {
	var kept []pick
	for pair := range slices.Chunk(s.picks, 2) {
		kept = append(kept, pair[0])
	}
	s.picks = kept
	s.thinned++
}

// offerBatch offers each write of b. It seldom has to read them.
func (s *sample) offerBatch(b Batch) {
	if count := int(b.Count()); count <= s.skip {
		s.skip -= count
		return
	}
	for writes := b.Reader(); ; {
		kind, key, value, ok, _ := writes.Next() // Pebble reports a malformed batch.
		if !ok {
			return
		}
		if kind != pebble.InternalKeyKindLogData {
			s.offer(key, len(value))
		}
	}
}

// sampleTable reads a table's keys from its file, so that it evicts nothing from the cache.
func (d *Disk) sampleTable(ctx context.Context, t Table) (s sample, err error) {
	err = d.readTable(ctx, t.Path, func(r *sstable.Reader) error {
		it, err := r.NewIter(sstable.NoTransforms, t.Bounds.Start, t.Bounds.End, sstable.AssertNoBlobHandles)
		if err != nil {
			return err
		}
		for kv := it.SeekGE(t.Bounds.Start, 0); kv != nil; kv = it.Next() {
			s.offer(kv.K.UserKey, kv.V.Len())
		}
		return errs.Join(it.Error(), it.Close())
	})
	if IsDamage(err) {
		d.Suspect(t.Path, err)
	}
	return s, err
}

// hiddenBy estimates how much the sampled writes have overwritten or deleted that is still stored.
func (d *Disk) hiddenBy(ctx context.Context, s sample) (hidden amount, err error) {
	weight := float64(int(1) << s.thinned)
	stored := map[string]amount{} // A hot key is picked often, and has many versions to count.
	for _, p := range s.picks {
		versions, known := stored[string(p.key)]
		if !known {
			versions, err = d.versions(ctx, p.key)
			if err != nil {
				return amount{}, err
			}
			stored[string(p.key)] = versions
		}
		if others := versions.entries - 1; others > 0 {
			othersBytes := max(versions.bytes-float64(len(p.key)+p.valueSize), 0)
			hidden.entries += weight
			hidden.bytes += weight * othersBytes / others
		}
	}
	return hidden, nil
}

// versions returns all that is stored under key, whether or not a read would see it.
func (d *Disk) versions(ctx context.Context, key []byte) (all amount, _ error) {
	if err := ctx.Err(); err != nil {
		return all, err
	}
	stats, err := d.db.ScanStatistics(ctx, key, successor(key), pebble.ScanStatisticsOptions{})
	for kind, count := range stats.Accumulated.KindsCount {
		if pebble.InternalKeyKind(kind) != pebble.InternalKeyKindRangeDelete {
			all.entries += float64(count)
		}
	}
	all.bytes = float64(stats.BytesRead)
	return all, err
}
