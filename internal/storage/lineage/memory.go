package lineage

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Memory is the furthest that a node has heard each of its peers' stores get. It is
// safe for concurrent use.
type Memory struct {
	mu      sync.Mutex
	seen    map[rangedesc.StoreID]wire.Run
	unsaved bool // It has changed since the last call of Unsaved.
}

// NewMemory returns the memory of a node whose stores have saved these sightings.
func NewMemory(saved []wire.Sighting) *Memory {
	m := &Memory{seen: map[rangedesc.StoreID]wire.Run{}}
	for _, s := range saved {
		known := m.seen[s.Store]
		if cmp.Or(cmp.Compare(s.Run.Number, known.Number), cmp.Compare(s.Run.Syncs, known.Syncs)) > 0 {
			m.seen[s.Store] = s.Run
		}
	}
	return m
}

// Seen returns how far a store was heard to get, or the zero Run.
func (m *Memory) Seen(store rangedesc.StoreID) wire.Run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.seen[store]
}

// Hear notes that the store of l has made so many syncs in its present run. It
// notes nothing, and fails, if that store is an old copy.
func (m *Memory) Hear(l wire.Lineage, syncs uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, seen := current(l), m.seen[l.Store]
	sameRun := now.Number == seen.Number && now.Token == seen.Token
	if sameRun && syncs <= seen.Syncs {
		return nil
	}
	if !sameRun {
		if err := Check(l, seen); err != nil {
			return err
		}
	}
	now.Syncs = syncs
	m.seen[l.Store] = now
	m.unsaved = true
	return nil
}

// Unsaved returns all the sightings if any has changed since the last call, and
// otherwise nil.
func (m *Memory) Unsaved() (all []wire.Sighting) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.unsaved {
		return nil
	}
	m.unsaved = false
	for _, store := range slices.Sorted(maps.Keys(m.seen)) {
		all = append(all, wire.Sighting{Store: store, Run: m.seen[store]})
	}
	return all
}
