package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/replica"
)

// Info returns the store's capacity and load.
func (s *Store) Info() wire.StoreInfo {
	const mostBroken = 1024
	info := wire.StoreInfo{Store: s.ID(), Replicas: s.load.replicas.Load(), Leaders: s.load.leaders.Load(), Bytes: s.load.bytes.Load()}
	if usage, err := s.usage(); err == nil { // Otherwise it is unknown, and snapshots will say why.
		info.Capacity, info.Available = usage.TotalBytes, usage.AvailBytes
	}
	info.Syncs = s.syncs.Load()
	info.Stale = s.Disowned() != nil
	if err := cmp.Or(s.Disowned(), s.disk.Err()); err != nil {
		info.Failure = err.Error()
	} else if s.stalled() {
		info.Failure = "the disk has stalled"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	info.Broken = slices.Sorted(maps.Keys(s.broken))
	info.Broken = info.Broken[:min(len(info.Broken), mostBroken)]
	return info
}

func (s *Store) usage() (vfs.DiskUsage, error) { return s.disk.FS.GetDiskUsage(s.disk.Dir) }

// Report returns the replica's account of its range.
func (r *Range) Report() wire.Report {
	st := r.Status()
	report := wire.Report{
		Desc: st.Desc, Store: r.store.ID(), Leader: st.LeaderStore(), Term: st.Term, Bytes: r.Bytes(),
		Manual: st.Manual, Merging: st.Merging(), Asleep: r.asleep.Load() && st.Stopped == nil,
	}
	if errors.Is(st.Stopped, base.ErrHalt) {
		report.Halted = st.Stopped.Error()
	}
	if a, owned := r.Activity(); owned {
		report.Activity = &wire.Activity{Kind: a.Kind, Reason: a.Reason, Details: a.Details, Step: a.Step, Age: time.Since(a.Since), Waiting: int32(a.Waiting)}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.transfers {
		report.Snapshots = append(report.Snapshots, wire.Transfer{To: t.to.StoreID, Sent: t.sent.Load(), Total: t.total.Load()})
	}
	return report
}

// AwaitMerge returns once the replica has durably applied its side of a merge.
func (r *Range) AwaitMerge(ctx context.Context, id replica.OpID) error {
	_, err := r.Await(ctx, func(st *replica.Status) bool { return st.FrozenBy == id || st.Merge != nil && st.Merge.ID == id })
	if err != nil {
		return err
	}
	return r.store.sync(ctx)
}

// Holdings is what a store has that should be gone when it is at rest.
type Holdings struct {
	Uninitialised  int // Replicas with no data.
	Snapshots      int // Being sent or received, or waiting to be.
	Pins           int // On logs.
	LogBytes       int64
	CachedLogBytes int64
	Awake          int
}

// Holdings counts them.
func (s *Store) Holdings(ctx context.Context) (h Holdings, err error) {
	err = s.call(ctx, func() error {
		h = Holdings{Uninitialised: len(s.ranges) - s.tree.Len(), Snapshots: s.sending.Busy() + s.receiving.Busy(), Awake: len(s.awake)}
		for _, r := range s.ranges {
			h.LogBytes += r.log.Bytes()
			h.CachedLogBytes += r.log.Cached()
			r.guard(func() { h.Pins += r.group.Pins() })
		}
		return nil
	})
	return h, err
}
