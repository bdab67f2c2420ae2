package store

import (
	"maps"
	"slices"
	"sync"

	"github.com/rangekit/rangekit/internal/base"
)

// RangeSet is replicas that wait for a worker. It is bounded by their number, and safe for concurrent use.
type RangeSet struct {
	Bell base.Bell // Rings for each Add.

	mu     sync.Mutex
	ranges map[*Range]struct{}
}

// NewRangeSet returns an empty set.
func NewRangeSet() *RangeSet { return &RangeSet{Bell: base.NewBell()} }

// Add does not block, so a Watcher may call it.
func (s *RangeSet) Add(ranges ...*Range) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ranges == nil {
		s.ranges = map[*Range]struct{}{}
	}
	for _, r := range ranges {
		s.ranges[r] = struct{}{}
	}
	s.Bell.Ring()
}

// Take empties the set.
func (s *RangeSet) Take() []*Range {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := slices.Collect(maps.Keys(s.ranges))
	s.ranges = nil
	return taken
}
