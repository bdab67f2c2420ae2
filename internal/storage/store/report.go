package store

import (
	"cmp"
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
)

// Info returns the store's capacity and load. It never waits for the disk.
func (s *Store) Info() wire.StoreInfo {
	const mostBroken = 1024
	space := s.engine.LastSpace()
	broken, stuck := s.totals.unfit(mostBroken)
	info := wire.StoreInfo{
		Store: s.ID(), Capacity: space.Capacity, Available: space.Available,
		Replicas: s.totals.replicas.Load(), Leaders: s.totals.leaders.Load(), Bytes: s.totals.bytes.Load(),
		Syncs: s.engine.Syncs(), Stale: s.Disowned() != nil, Broken: broken, Stuck: stuck, Load: s.Load(),
	}
	if err := cmp.Or(s.Disowned(), s.Disk().Err()); err != nil {
		info.Failure = err.Error()
	} else if s.engine.Stalled() {
		info.Failure = "it has stalled, on its disk or in a callback"
	}
	return info
}

// Load returns the rate of the store's requests.
func (s *Store) Load() wire.Load { return s.load.Total() }

// Report returns the replica's account of its range.
func (r *Range) Report() wire.Report {
	st := r.Status()
	report := wire.Report{
		Desc: st.Desc, Store: r.store.ID(), Leader: st.LeaderStore(), Term: st.Term, Bytes: r.Bytes(),
		Manual: st.Manual, Merging: st.Merging(), Asleep: r.asleep.Load() && st.Stopped == nil,
		ResultBytes: r.ResultBytes(), Stuck: r.Stuck(), Hung: r.queries.hung(), Blocked: r.blocked(),
		Down: st.Stopped != nil || r.store.engine.Stalled(),
	}
	report.Load, _ = r.Meter.Rate()
	if errors.Is(st.Stopped, base.ErrHalt) {
		report.Halted = st.Stopped.Error()
	}
	if a, owned := r.Activity(); owned {
		report.Activity = &wire.Activity{
			Op: uint64(a.ID), Kind: a.Kind, Reason: a.Reason, Details: a.Details, Step: a.Step,
			Age: time.Since(a.Since), Left: max(time.Until(a.Deadline), 0), Waiting: int32(a.Waiting),
		}
	}
	for _, a := range r.Ailments() {
		report.Ailments = append(report.Ailments, wire.Ailment(a))
	}
	for _, t := range r.tasks.Transfers() {
		report.Snapshots = append(report.Snapshots, wire.Transfer{To: t.To.StoreID, Sent: t.Sent.Load(), Total: t.Total.Load()})
	}
	return report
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
	err = s.call(ctx, func(l *loop) {
		h = Holdings{Uninitialised: l.uninitialised(), Snapshots: s.sender.slots.Busy() + s.receiver.slots.Busy(), Awake: len(l.awake)}
		for _, m := range l.members {
			h.LogBytes += m.log.Bytes()
			h.CachedLogBytes += m.log.Cached()
			if !m.stopped() {
				h.Pins += m.driver.Pins()
			}
		}
	})
	return h, err
}
