package apply

import (
	"math"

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
		size := int64(len(key) - 1 + valueLen)
		return wire.Stats{Bytes: size, Largest: size}
	}
	return wire.Stats{ReceiptBytes: int64(len(key) + valueLen)}
}

// mostRead is how much of a range's data a split reads, since its writes wait meanwhile.
// Each key is taken to cost keyCost more than its bytes.
const mostRead, keyCost = 1 << 20, 64

// Divide returns the stats of each part of a split.
//
// It reads from both ends at the same pace and gets the part where they meet by
// subtraction. So cutting a small piece off a large range costs only the piece. The data
// of parts that are too large to read is estimated. Receipts never are.
func Divide(d *disk.Disk, whole wire.Stats, parts []rangedesc.Span) (stats []wire.Stats, err error) {
	stats = make([]wire.Stats, len(parts))
	data := whole
	data.ReceiptBytes = 0
	divisions := [...]division{
		{rest: wire.Stats{ReceiptBytes: whole.ReceiptBytes}, kind: keys.ReceiptsIn, limit: math.MaxInt64},
		{rest: data, kind: keys.DataIn, limit: mostRead},
	}
	for _, v := range divisions {
		if v.rest.Most() == 0 {
			continue
		}
		v.disk, v.parts, v.stats = d, parts, stats
		if err := v.run(); err != nil {
			return nil, &StorageError{err}
		}
	}
	return stats, nil
}

// division shares one kind of a range's keys out among the parts of a split.
type division struct {
	disk  *disk.Disk
	parts []rangedesc.Span
	kind  func(rangedesc.Span) keys.Bounds
	limit int64 // On what it reads.

	rest  wire.Stats   // What has yet to be shared out.
	stats []wire.Stats // One for each part.
}

func (v *division) bounds(part int) keys.Bounds { return v.kind(v.parts[part]) }

// tally counts the parts of a split one at a time, from one end towards the other.
type tally struct {
	iter       *pebble.Iterator
	part, step int
	started    bool
	sum        wire.Stats
	read       int64
}

func (v *division) run() (err error) {
	lo, hi := &tally{step: 1}, &tally{part: len(v.parts) - 1, step: -1}
	for _, t := range []*tally{lo, hi} {
		t.iter, err = disk.Iter(v.disk.Reader(), keys.Bounds{})
		if err != nil {
			return err
		}
		defer func() { err = errs.Join(err, t.iter.Close()) }()
	}
	for lo.part < hi.part {
		if lo.read+hi.read > v.limit {
			return v.estimate(lo.part, hi.part)
		}
		t := lo
		if hi.read < lo.read {
			t = hi
		}
		if !t.advance(v.bounds) {
			if err := t.iter.Error(); err != nil {
				return err
			}
			v.stats[t.part] = v.stats[t.part].Add(t.sum)
			v.rest = v.rest.Sub(t.sum)
			t.part += t.step
			t.started = false
			t.sum = wire.Stats{}
		}
	}
	v.stats[lo.part] = v.stats[lo.part].Add(v.rest)
	return nil
}

// estimate shares the rest out among the parts from first to last, by their room on the disk.
func (v *division) estimate(first, last int) error {
	var weights []float64
	var sum float64
	for part := first; part <= last; part++ {
		room, err := v.disk.Room(v.bounds(part))
		if err != nil {
			return err
		}
		weight := float64(room) + 1 // What is in the memtable takes none.
		weights = append(weights, weight)
		sum += weight
	}
	for i, weight := range weights {
		share := wire.Stats{Bytes: int64(float64(v.rest.Bytes) * weight / sum), Doubt: v.rest.Most(), Largest: v.rest.MostOfOneKey()}
		v.stats[first+i] = v.stats[first+i].Add(share)
	}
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
	t.read += one.Total() + keyCost
	return true
}

// Pacer has a long scan call Pace after each piece, with the piece's cost in bytes.
type Pacer struct {
	Pace func(bytes int) error
	cost int
}

// Read counts a pair of this size. An error ends the scan.
func (p *Pacer) Read(size int) error {
	const piece = 256 << 10
	p.cost += size + keyCost
	if p.cost < piece {
		return nil
	}
	cost := p.cost
	p.cost = 0
	return p.Pace(cost)
}
