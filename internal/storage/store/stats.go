package store

import (
	"github.com/rangekit/rangekit/internal/storage/budget"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
)

// Stats is what the metrics show of a store, beside its Info.
type Stats struct {
	Pebble engine.PebbleStats
	Stalls disk.Stalls
	Budget budget.Usage
}

// Stats needs nothing of the loop, and waits only a moment for a disk that has hung.
func (s *Store) Stats() Stats {
	return Stats{Pebble: s.engine.PebbleStats(), Stalls: s.Disk().Stalls(), Budget: s.budget.Usage()}
}
