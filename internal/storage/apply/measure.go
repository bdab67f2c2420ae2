package apply

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Count returns what one stored key and its value add to a range's stats.
func Count(key []byte, valueLen int) wire.Stats {
	if keys.Kind(key[0]) == keys.Data {
		return wire.Stats{Bytes: int64(len(key) - 1 + valueLen)}
	}
	return wire.Stats{ReceiptBytes: int64(len(key) + valueLen)}
}

// Divide returns the stats of each part of a split, whose sum is whole.
//
// It reads from both ends at the same pace and gets the part where they meet by
// subtraction. So cutting a small piece off a large range costs only the piece.
func Divide(d *disk.Disk, whole wire.Stats, parts []rangedesc.Span) (stats []wire.Stats, err error) {
	stats = make([]wire.Stats, len(parts))
	for i, total := range [...]wire.Stats{{ReceiptBytes: whole.ReceiptBytes}, {Bytes: whole.Bytes}} {
		if total.Total() == 0 {
			continue
		}
		bounds := func(part int) keys.Bounds { return keys.In(parts[part])[i] }
		if err := divide(d, total, stats, bounds); err != nil {
			return nil, &StorageError{err}
		}
	}
	return stats, nil
}

// tally counts the parts of a split one at a time, from one end towards the other.
type tally struct {
	iter       *pebble.Iterator
	part, step int
	started    bool
	sum        wire.Stats
	read       int64
}

func divide(d *disk.Disk, rest wire.Stats, stats []wire.Stats, bounds func(part int) keys.Bounds) (err error) {
	lo, hi := &tally{step: 1}, &tally{part: len(stats) - 1, step: -1}
	for _, t := range []*tally{lo, hi} {
		t.iter, err = disk.Iter(d.Reader(), keys.Bounds{})
		if err != nil {
			return err
		}
		defer func() { err = errs.Join(err, t.iter.Close()) }()
	}
	for lo.part < hi.part {
		t := lo
		if hi.read < lo.read {
			t = hi
		}
		if !t.advance(bounds) {
			if err := t.iter.Error(); err != nil {
				return err
			}
			stats[t.part] = stats[t.part].Add(t.sum)
			rest = rest.Sub(t.sum)
			t.part += t.step
			t.started = false
			t.sum = wire.Stats{}
		}
	}
	stats[lo.part] = stats[lo.part].Add(rest)
	return nil
}

// advance counts the next key of the part, or returns false at its end.
func (t *tally) advance(bounds func(part int) keys.Bounds) bool {
	if t.started {
		t.iter.Next()
	} else {
		b := bounds(t.part)
		t.iter.SetBounds(b.Start, b.End)
		t.iter.First()
		t.started = true
	}
	if !t.iter.Valid() {
		return false
	}
	value := t.iter.LazyValue()
	one := Count(t.iter.Key(), value.Len())
	t.sum = t.sum.Add(one)
	t.read += one.Total() + 1
	return true
}
