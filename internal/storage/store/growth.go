package store

import (
	"time"

	"github.com/rangekit/rangekit/replica/raftgroup"
)

const (
	// A range may always grow by leastGrowth before its writes wait for a split.
	leastGrowth = 4 << 20
	// They wait for longestHold at most, since the range may be one that cannot be split.
	longestHold = time.Second
)

// growth keeps a flood of writes from outrunning the splits of a range. The loop owns it.
type growth struct {
	base int64         // The range's size after its last transaction, or after a hold that was in vain.
	held time.Duration // For how long its writes have waited.
	over bool          // They are waiting.
}

// allows reports whether a range may take another entry. size counts all that is in its log.
// It must wait if that is twice the policy's maximum, and it has grown by that maximum.
func (g *growth) allows(size int64, maxRangeBytes func() int64) bool {
	g.over = false
	if size > g.base+leastGrowth {
		most := maxRangeBytes()
		g.over = most > 0 && size-most > max(g.base, most)
	}
	return !g.over
}

func (g *growth) tick(size int64) {
	if !g.over {
		g.held = 0
		return
	}
	g.held += raftgroup.Tick
	if g.held >= longestHold {
		*g = growth{base: 2 * size}
	}
}

// sizeWithLog returns the most that a leader's range may come to hold by what it has proposed.
func (m *member) sizeWithLog() int64 {
	return m.handle.TotalBytes() + int64(m.unflushed.bytes) + m.proposals.bytes
}

// mayGrow reports whether a leader may propose more writes. If not, its flush is due at once,
// and that tells the watcher of its size.
func (m *member) mayGrow() bool {
	s := m.loop.store
	may := m.growth.allows(m.sizeWithLog(), s.cfg.MaxRangeBytes)
	if !may {
		s.budget.Hurry() // The split needs a count and a search for the middle.
		m.driver.Wake()  // Only ticks end a hold that is in vain.
	}
	return may
}
