package disk

import (
	"bytes"
	"slices"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

const (
	// idleShare is how much of what a compaction reads must be garbage for an idle disk to make
	// it. It is under a tenth, so that an estimate's error does not leave more than that.
	idleShare = 1.0 / 12
	// activeShare is the same for a disk that is being written, where garbage keeps coming. At
	// idleShare it would rewrite a dozen bytes for each that is overwritten.
	activeShare = 1.0 / 3
	// spanBytes is the size at which a span ends. A compaction cannot be stopped, so a larger one
	// would hold up those that new writes need, and Close.
	spanBytes = 512 << 20
	// leastGarbage is the least space that is worth any trouble.
	leastGarbage = 4 << 20
)

// amount is some entries, and their size before compression.
type amount struct{ entries, bytes float64 }

// shareOf returns how much of whole a is. Where values differ in size, a sample can miss the
// few large ones, and a count can miss that only those have gone. So it takes the worse of the two.
func (a amount) shareOf(whole amount) float64 {
	return min(max(a.entries/max(whole.entries, 1), a.bytes/max(whole.bytes, 1)), 1)
}

// stratum is a table, with what is known of its garbage.
type stratum struct {
	Table
	size      float64 // On the disk.
	holds     amount  // Zero until Pebble has loaded the table's statistics.
	deletions float64 // How many of its entries are tombstones.
	clears    float64 // The space that Pebble expects its range tombstones to free.
	hides     amount  // What its other entries overwrite or delete in older tables.

	beneath []*stratum // The older tables that it overlaps.
	hidden  amount     // Its part of what newer tables hide.
	cleared float64    // Its part of what they clear.
}

// garbage returns the space that compacting s with the tables above it would free in s.
func (s *stratum) garbage() float64 {
	dead := amount{entries: s.hidden.entries + s.deletions, bytes: s.hidden.bytes}
	return min(s.size*dead.shareOf(s.holds)+s.cleared, s.size)
}

// stack fills in what is beneath each table, and returns them all, newest first. The runs are
// newest first too, and each has tables that do not overlap, in key order.
func stack(runs [][]*stratum) []*stratum {
	for i, run := range runs {
		for _, s := range run {
			for _, older := range runs[i+1:] {
				s.beneath = append(s.beneath, overlapping(older, s.Bounds)...)
			}
		}
	}
	return slices.Concat(runs...)
}

func overlapping(run []*stratum, bounds keys.Bounds) []*stratum {
	first, touches := slices.BinarySearchFunc(run, bounds.Start, func(s *stratum, key []byte) int { return bytes.Compare(s.Bounds.End, key) })
	if touches {
		first++
	}
	end, _ := slices.BinarySearchFunc(run, bounds.End, func(s *stratum, key []byte) int { return bytes.Compare(s.Bounds.Start, key) })
	return run[first:max(first, end)]
}

// apportion shares out what each table hides among those beneath it, by their sizes.
func apportion(tables []*stratum) {
	for _, s := range tables {
		size := totalSize(s.beneath)
		for _, older := range s.beneath {
			share := older.size / size
			older.hidden.entries += share * s.hides.entries
			older.hidden.bytes += share * s.hides.bytes
			older.cleared += share * s.clears
		}
	}
}

func totalSize(tables []*stratum) (size float64) {
	for _, s := range tables {
		size += s.size
	}
	return size
}

// worthCompacting allows for all that is beneath s, since a compaction of its keys rewrites that too.
func (s *stratum) worthCompacting(share float64) bool {
	garbage := s.garbage()
	for _, older := range s.beneath {
		garbage += older.garbage()
	}
	return garbage >= share*(s.size+totalSize(s.beneath))
}

// wastefulSpans returns the spans of which this share is garbage, in key order. Neighbours are
// joined, since the tables above them would otherwise be rewritten for each.
func wastefulSpans(tables []*stratum, share float64) (spans []keys.Bounds) {
	apportion(tables)
	slices.SortFunc(tables, func(a, b *stratum) int { return bytes.Compare(a.Bounds.Start, b.Bounds.Start) })
	var garbage float64
	var last *keys.Bounds // The span that the next table may join.
	var joined float64    // The size of the tables that have joined it.
	for _, s := range tables {
		if !s.worthCompacting(share) {
			if last != nil && !last.Contains(s.Bounds.Start) {
				last = nil
			}
			continue
		}
		garbage += s.garbage()
		if last == nil || joined >= spanBytes {
			joined = 0
			spans = append(spans, s.Bounds)
			last = &spans[len(spans)-1]
		} else if bytes.Compare(last.End, s.Bounds.End) < 0 {
			last.End = s.Bounds.End
		}
		joined += s.size
	}
	if garbage < leastGarbage {
		return nil
	}
	return spans
}
