package store

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// A replica that has heard from no leader for doubtTicks asks whether it was
	// removed, and asks again each time as many have passed.
	doubtTicks = 30
	// Of the replicas that do not tick, each sweep doubts one in doubtSweeps.
	doubtSweeps = 30
)

func (s *Store) tick() {
	if s.stalled() {
		return
	}
	s.pacer.Sample()
	var resting []*Range
	for r := range s.awake {
		if r.guard(r.tick); r.stopped == nil && r.group.Asleep() {
			resting = append(resting, r)
		}
	}
	s.journal.SaveEnd(s.pending)
	s.spill(resting, raftlog.AllSegments) // So that an idle replica keeps no entries in memory.
	s.diskWanted = s.diskWanted || s.unsynced
}

func (r *Range) tick() {
	s := r.store
	r.drain()
	r.tickFlush()
	busy := r.applying || r.data != nil || len(r.proposed) > 0 || len(r.confirming) > 0
	for _, to := range r.group.Tick(group.Load{Busy: busy, Bytes: r.applied.Stats.Total(), Stored: r.stored}, s.cfg.Retention) {
		r.catchUp(to)
	}
	s.touch(r)
	if silent := r.group.Silent(); silent == 0 || silent%doubtTicks != 0 {
		return
	}
	if !r.initialised() {
		s.commit() // Its term and vote stay on the disk.
		s.forget(r, errors.New("no leader wants it"), nil)
		return
	}
	r.abandonProposed(errors.New("the replica has lost touch with its range"))
	s.cfg.Watcher.Doubted(r)
}

// sweep does the slow work, which sleeping replicas need too.
func (s *Store) sweep() {
	s.sweeps++
	for id, r := range s.ranges {
		switch {
		case !r.initialised():
		case r.stopped != nil, r.resting && (int(id%doubtSweeps)+s.sweeps)%doubtSweeps == 0:
			s.cfg.Watcher.Doubted(r)
		}
		r.guard(r.sweepReceipts)
	}
}

// sweepReceipts expires request IDs through the log, so that replicas agree. It goes
// by the slowest clock, so that none expires early because a leader's clock is ahead.
func (r *Range) sweepReceipts() {
	underWay := r.sweepAt.Term == r.group.Term() && r.applied.Last.Index < r.sweepAt.Index
	if r.applied.Stats.ReceiptBytes == 0 || underWay || r.state.FrozenBy != 0 {
		return
	}
	if now := r.store.cfg.SlowestClock(); apply.SweepDue(r.applied, now) {
		r.drain()
		r.sweepAt, _ = r.group.Propose(wire.Encode(&wire.Entry{Time: now.UnixNano(), Sweep: true}), nil)
		r.store.touch(r)
	}
}

// PeerChanged tells the store that a node has gone, come back or restarted.
func (s *Store) PeerChanged(node rangedesc.NodeID) {
	s.post(func() {
		for _, r := range s.ranges {
			r.guard(func() {
				if r.group.PeerChanged(node) {
					s.touch(r)
				}
			})
		}
	})
}

// wake has a sleeping follower check on its leader, which a caller has missed.
func (r *Range) wake() {
	if r.asleep.CompareAndSwap(true, false) {
		r.store.post(func() {
			r.guard(r.group.Wake)
			r.store.touch(r)
		})
	}
}
