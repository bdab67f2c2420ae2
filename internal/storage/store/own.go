package store

import (
	"context"
	"sync"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
)

// Save writes a key of the store's own with its next sync, or as it stops.
func (s *Store) Save(kind keys.Kind, value []byte) {
	s.unsaved.set(kind, value)
	s.inbox.post(func(l *loop) { s.unsaved.writeTo(l.writes) })
}

// unsaved is what Save was given, until the loop writes it. It is for any goroutine.
type unsaved struct {
	mu     sync.Mutex
	values map[keys.Kind][]byte
}

func (u *unsaved) set(kind keys.Kind, value []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.values == nil {
		u.values = map[keys.Kind][]byte{}
	}
	u.values[kind] = value
}

func (u *unsaved) writeTo(c *engine.Committer) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for kind, value := range u.values {
		c.Batch().Put(kind.Key(), value)
		c.SyncSoon()
	}
	clear(u.values)
}

// Lineage returns the store's lineage, which is shared and read-only.
func (s *Store) Lineage() wire.Lineage { return s.lineage }

// Disown stops a store that is an old copy for good, or a twin until it is opened
// again. why is of class ErrStaleStore.
func (s *Store) Disown(why error) {
	if !errors.Is(why, base.ErrTwin) {
		s.Save(keys.Stale, []byte(why.Error()))
	}
	s.stop(why)
}

// Disowned returns why the store was disowned, or nil.
func (s *Store) Disowned() error {
	if why := context.Cause(s.ctx); errors.Is(why, base.ErrStaleStore) {
		return why
	}
	return nil
}
