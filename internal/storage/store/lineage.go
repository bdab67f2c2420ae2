package store

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/lineage"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
)

// loadLineage returns a store's lineage, and how many syncs its last run made. The
// journal has had so many frames.
func loadLineage(d *disk.Disk, frames uint64) (l wire.Lineage, syncs uint64, err error) {
	if _, err := d.Record(keys.Lineage.Key(), &l); err != nil {
		return l, 0, err
	}
	syncs, err = d.Number(keys.Syncs.Key())
	return l, syncs + frames, err
}

// Lineage returns the lineage with which a stopped store would start again.
func Lineage(d *disk.Disk) (wire.Lineage, error) {
	_, frames, err := raftlog.Load(d, nil)
	if err != nil {
		return wire.Lineage{}, err
	}
	last, syncs, err := loadLineage(d, frames)
	return lineage.Restarted(last, syncs, 0), err
}

// beginRun returns the write that ends the store's last run and begins this one. A
// store that was found to be stale stays stopped, even with no peer there to say so.
func (s *Store) beginRun(frames uint64) (disk.Batch, error) {
	last, syncs, err := loadLineage(s.disk, frames)
	if err != nil {
		return disk.Batch{}, err
	}
	why, stale, err := disk.Get(s.disk.DB, keys.Stale.Key())
	if err != nil {
		return disk.Batch{}, err
	}
	if stale {
		s.stop(errs.Mark(errors.New(string(why)), base.ErrStaleStore))
	}
	last.Store = s.ID()
	s.lineage = lineage.Restarted(last, syncs, s.cfg.Token)
	b := s.disk.Batch()
	b.PutRecord(keys.Lineage.Key(), &s.lineage)
	b.PutNumber(keys.Syncs.Key(), 0)
	return b, nil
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
