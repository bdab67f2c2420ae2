package store

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/rangedesc"
)

// NewRangeIDs returns n range IDs that have never been used.
func (s *Store) NewRangeIDs(ctx context.Context, n int) ([]rangedesc.RangeID, error) {
	return s.ids.take(ctx, n)
}

// saveBlocks durably records how many blocks of range IDs the store has begun.
func (s *Store) saveBlocks(ctx context.Context, blocks uint64) error {
	s.inbox.post(func(l *loop) { l.writes.Batch().PutNumber(keys.RangeBlocks.Key(), blocks) })
	return s.sync(ctx)
}

// idSource hands out a store's range IDs. It is for any goroutine.
type idSource struct {
	store rangedesc.StoreID
	save  func(ctx context.Context, blocks uint64) error

	mu     *semaphore.Weighted // A lock whose wait can be cancelled. It guards the rest.
	blocks uint64              // How many it has begun, whether or not that was saved.
	next   rangedesc.RangeID   // A multiple of IDBlock if the block is used up.
}

func newIDSource(store rangedesc.StoreID, blocks uint64, save func(context.Context, uint64) error) *idSource {
	return &idSource{store: store, save: save, mu: semaphore.NewWeighted(1), blocks: blocks}
}

func (s *idSource) take(ctx context.Context, n int) ([]rangedesc.RangeID, error) {
	if err := s.mu.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.mu.Release(1)
	ids := make([]rangedesc.RangeID, n)
	for i := range ids {
		if s.next%records.IDBlock == 0 {
			s.blocks++
			if err := s.save(ctx, s.blocks); err != nil {
				return nil, err
			}
			s.next = records.FirstID(s.store, s.blocks-1)
		}
		ids[i] = s.next
		s.next++
	}
	return ids, nil
}
