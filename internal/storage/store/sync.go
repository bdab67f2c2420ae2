package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// stallAfter is how long a sync may take before the store falls silent, so that
// its ranges elect other leaders. It comes back when the sync ends.
const stallAfter = 5 * time.Second

// syncState is the loop's account of what is durable.
//
// Appends go to the journal and all else to Pebble, and each is synced in a lane
// of its own. So an append does not wait for Pebble's sync of the machine's data.
type syncState struct {
	batch                 disk.Batch
	journalLane, diskLane lane
	diskWanted            bool
	// diskAwaited says that something waits for Pebble's next sync, and diskSyncs counts
	// the syncs of which that was true. No other counts in the lineage: peers save what
	// they hear of it, so nodes would otherwise keep each other syncing for ever.
	diskAwaited bool
	diskSyncs   uint64
	// unsynced says that the loop has written since Pebble's last sync. The next tick
	// asks for one, so that a crash brings back no replica that went long ago.
	unsynced bool
	waiters  []waiter
	// The journal's open segment, and the one after it, may be written once these
	// are reached.
	reclaimed, reclaiming point
}

// lane runs one sync at a time. What comes meanwhile shares the next.
type lane struct {
	work           chan func() error
	started, ended uint64
	counts         bool // The sync under way counts in the lineage.
}

func newLane() lane { return lane{work: make(chan func() error, 1)} }

func (l *lane) idle() bool { return l.started == l.ended }

func (l *lane) start(sync func() error, counts bool) {
	l.started++
	l.counts = counts
	l.work <- sync
}

// point is reached when each lane has ended so many syncs.
type point struct{ journal, disk uint64 }

func (s *Store) reached(p point) bool {
	return p.journal <= s.journalLane.ended && p.disk <= s.diskLane.ended
}

// needJournal moves p on to cover all that is in the journal.
func (s *Store) needJournal(p *point) {
	if p.journal = s.journalLane.started; s.journal.Pending() > 0 {
		p.journal++
	}
}

// needDisk moves p on to cover all that is written to Pebble in this round.
func (s *Store) needDisk(p *point) {
	s.diskWanted, s.diskAwaited = true, true
	p.disk = s.diskLane.started + 1
}

// waiter is a group's messages that may leave only at a point, or else a call.
type waiter struct {
	point
	r        *Range
	group    *group.Group
	messages []*raftpb.Message
	call     func()
}

// pending returns the write that the loop will make next.
func (s *Store) pending() disk.Batch {
	if s.batch.Batch == nil {
		s.batch = s.disk.Batch()
	}
	return s.batch
}

// commit makes the pending write visible. A later sync makes it durable. If it
// fails, so has the disk, and the loop stops before anything is acknowledged.
func (s *Store) commit() {
	if s.batch.Batch != nil {
		if err := s.disk.Write(s.batch, false); err != nil {
			s.stop(err)
		}
		s.batch, s.unsynced = disk.Batch{}, true
	}
}

// afterSync runs call on the loop once all that is written so far is durable.
func (s *Store) afterSync(call func()) {
	w := waiter{call: call}
	s.needJournal(&w.point)
	s.needDisk(&w.point)
	s.waiters = append(s.waiters, w)
}

// sync returns once all that is written so far is durable. It is for any goroutine.
func (s *Store) sync(ctx context.Context) error {
	synced := make(chan struct{})
	s.post(func() { s.afterSync(func() { close(synced) }) })
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ended:
		return s.stopped()
	}
}

// endRound writes what the round has left, and starts the syncs that it can.
func (s *Store) endRound() {
	if s.journal.Pending() > 0 && s.journalLane.idle() && s.reached(s.reclaimed) {
		frame, reclaim := s.journal.Seal()
		s.journalLane.start(frame.Write, true)
		if reclaim != 0 {
			s.spill(slices.Collect(maps.Values(s.ranges)), reclaim)
			s.journal.Reclaimed(s.pending(), reclaim)
			s.reclaimed = s.reclaiming
			s.needDisk(&s.reclaiming)
		}
	}
	if !s.diskWanted || !s.diskLane.idle() {
		s.commit()
		return
	}
	b, counts := s.pending(), s.diskAwaited
	s.batch = disk.Batch{}
	s.diskWanted, s.diskAwaited, s.unsynced = false, false, false
	if counts {
		s.diskSyncs++
		b.PutNumber(keys.Syncs.Key(), s.diskSyncs)
	}
	if err := s.disk.StartSync(b); err != nil {
		s.disk.Fail(err)
		return
	}
	s.diskLane.start(func() error { return errors.Join(b.SyncWait(), b.Close()) }, counts)
}

// spill moves to Pebble, and out of memory, what these replicas' logs have in the
// journal's segments up to this one.
func (s *Store) spill(ranges []*Range, segment uint64) {
	for _, r := range ranges {
		r.log.Spill(s.pending(), segment)
	}
	s.commit()
	for _, r := range ranges {
		r.log.Release()
	}
}

func (s *Store) runLane(l *lane) {
	watchdog := time.AfterFunc(stallAfter, func() {
		s.stalls.Add(1)
		s.stalling.Ring()
	})
	watchdog.Stop()
	ended := func() {
		if l.ended++; l == &s.journalLane {
			s.journal.Synced()
		}
		if l.counts {
			s.syncs.Add(1)
		}
		s.releaseWaiters()
	}
	for sync := range l.work {
		watchdog.Reset(stallAfter)
		if s.disk.Fail(sync()); !watchdog.Stop() {
			s.stalls.Add(-1)
		}
		if s.disk.Err() == nil {
			s.post(ended)
		}
	}
}

func (s *Store) stalled() bool { return s.stalls.Load() > 0 }

func (s *Store) errStalled() error {
	return errors.Newf("%w: the disk of %v has stalled", base.ErrStoreFailing, s.ID())
}

// releaseWaiters keeps each replica's messages in order, since its point never moves back.
func (s *Store) releaseWaiters() {
	s.waiters = slices.DeleteFunc(s.waiters, func(w waiter) bool {
		switch {
		case !s.reached(w.point):
			return false
		case w.call != nil:
			w.call()
		case w.r.group == w.group: // Otherwise a snapshot has made them moot.
			w.r.guard(func() { w.group.Deliver(w.messages) })
			s.touch(w.r)
		}
		return true
	})
}

// shed lets go of the requests that a stall has caught, so that they can follow
// their ranges to other leaders.
func (s *Store) shed() {
	for _, r := range s.ranges {
		if r.initialised() {
			r.abandonProposed(s.errStalled())
			r.dropWrites()
			r.dropReads()
		}
	}
}
