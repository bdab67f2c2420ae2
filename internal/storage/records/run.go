package records

import (
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/lineage"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Run is what a store starts from.
type Run struct {
	Replicas []Replica // The initialised ones. None has anything in the journal. One whose log has Damage must not run.
	Journal  *raftlog.Journal
	Lineage  wire.Lineage // With this run as its last.
	// Stale, of class ErrStaleStore, is not nil if the store was found to be an old copy.
	Stale error
}

// BeginRun loads a store, and durably ends its last run and begins one with this token.
func BeginRun(d *disk.Disk, store rangedesc.StoreID, token uint64, segmentBytes int64) (run Run, err error) {
	var frames uint64
	if run.Replicas, frames, err = load(d); err != nil {
		return run, err
	}
	logs := make([]*raftlog.Log, len(run.Replicas))
	for i, r := range run.Replicas {
		if _, ok := r.State.Desc.OnStore(store); !ok {
			return run, errs.Errorf("it holds %v, which has no replica there", r.State.Desc)
		}
		logs[i] = r.Log
	}
	why, stale, err := disk.Get(d.Reader(), keys.Stale.Key())
	if err != nil {
		return run, err
	}
	if stale {
		run.Stale = errs.Mark(errs.Errorf("%s", why), base.ErrStaleStore)
	}
	last, syncs, err := lastRun(d, frames)
	if err != nil {
		return run, err
	}
	last.Store = store
	run.Lineage = lineage.Restarted(last, syncs, token)

	// The old journal is what proves its count of frames, so the count is recorded in
	// the same write that voids it.
	b := d.Batch()
	b.PutRecord(keys.Lineage.Key(), &run.Lineage)
	b.PutNumber(keys.Syncs.Key(), 0)
	run.Journal, err = raftlog.StartJournal(d, b, logs, segmentBytes)
	return run, err
}

// Lineage returns the lineage with which a stopped store would start again.
func Lineage(d *disk.Disk) (wire.Lineage, error) {
	_, frames, err := raftlog.Load(d, nil)
	if err != nil {
		return wire.Lineage{}, err
	}
	last, syncs, err := lastRun(d, frames)
	return lineage.Restarted(last, syncs, 0), err
}

// lastRun returns a store's lineage, and how many syncs its last run made. The journal
// has had so many frames.
func lastRun(d *disk.Disk, frames uint64) (l wire.Lineage, syncs uint64, err error) {
	if _, err := d.Record(keys.Lineage.Key(), &l); err != nil {
		return l, 0, err
	}
	syncs, err = d.Number(keys.Syncs.Key())
	return l, syncs + frames, err
}
