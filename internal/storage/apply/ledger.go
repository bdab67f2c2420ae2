package apply

import (
	"math/rand/v2"

	"github.com/rangekit/rangekit/internal/wire"
)

const (
	// To know what a write adds to a range, the old value must be read, and on every replica.
	// So once no key is more than one part in manyKeys of the range, that is done only for
	// one write in sampleEvery, which stands for the others.
	manyKeys    = 1000
	sampleEvery = 32
	// Each write that is not read adds the largest key to the doubt. If that is over mostSkew times
	// their mean size they are all read, or a trickle would undo every count as it was stored.
	mostSkew = 4
)

// ledger keeps a range's size through the writes of one flush, with a true bound on its error.
type ledger struct {
	stats   wire.Stats
	every   int64 // One write in this many has its old value read.
	skip    int64 // How many pass before the next that does.
	growth  int64
	largest int64 // Of the keys that were written, with their values.
}

func newLedger(stats wire.Stats, writes *writeList) ledger {
	if stats.Largest == 0 && stats.Bytes > 0 { // An earlier version stored it. A count will tell.
		stats.Largest, stats.Doubt = stats.MostOfOneKey(), stats.Doubt+stats.Bytes
	}
	l := ledger{stats: stats, every: 1}
	alike := int64(writes.count)*stats.Largest <= mostSkew*int64(writes.bytes)
	if writes.spans == 0 && alike && stats.Bytes > manyKeys*stats.Largest {
		l.every, l.skip = sampleEvery, rand.Int64N(sampleEvery)
	}
	return l
}

// samples reports whether the next write's old value is to be read.
func (l *ledger) samples() bool {
	if l.skip > 0 {
		l.skip--
		l.stats.Doubt += l.stats.Largest
		return false
	}
	l.skip = l.every - 1
	return true
}

// replace subtracts a stored key that a sampled write overwrites or deletes.
func (l *ledger) replace(key []byte, valueLen int) {
	size := Count(key, valueLen).Bytes
	l.growth -= size * l.every
	l.stats.Doubt += size * (l.every - 1)
}

// keep adds what w stores.
func (l *ledger) keep(w write) {
	if w.kind == set {
		size := Count(w.key(), len(w.value())).Bytes
		l.growth += size
		l.largest = max(l.largest, size)
	}
}

// closing returns the stats after the writes.
func (l *ledger) closing() wire.Stats {
	stats := l.stats.Grown(l.growth)
	stats.Largest = max(stats.Largest, l.largest)
	return stats
}
