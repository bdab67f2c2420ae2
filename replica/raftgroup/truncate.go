package raftgroup

import (
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
)

// Retention says how much log is kept.
type Retention struct {
	// For a follower that does not answer, the log grows to the range's size,
	// within these bounds. For one that does, it grows to at least MaxBytes.
	// Beyond that, a snapshot is the cheaper way to catch up.
	MinBytes, MaxBytes int64
	// Entries are dropped this many at a time, or sooner if they are large or the range sleeps.
	Entries uint64
}

// DefaultRetention keeps from 4 to 64 MiB for a follower, and drops 256 entries at a time.
func DefaultRetention() Retention {
	return Retention{MinBytes: 4 << 20, MaxBytes: 64 << 20, Entries: 256}
}

// surveyFollowers has a leader set the floor, which followers take from it so that
// each of them could catch the others up. It starts a snapshot for each that answers
// and that the log no longer reaches.
func (d *Driver) surveyFollowers() {
	keep, size := d.retention, d.tasks.size()
	floor := d.applied.Index
	d.followers(func(p *peer, progress tracker.Progress) {
		needsSnapshot := progress.Next <= d.log.Truncated()
		p.tick(progress.Match, d.hard.Commit, needsSnapshot || progress.Match < d.hard.Commit && !d.live(p.Replica))
		answering := p.answers > 0 && p.silent <= electionTicks
		limit := min(max(size, keep.MinBytes), keep.MaxBytes)
		if answering {
			limit = max(size, keep.MaxBytes)
		}
		switch {
		case p.pinned:
			floor = min(floor, p.pinnedAt)
		case p.Type == rangedesc.Learner: // Its change has a deadline, and sends its snapshot.
			floor = min(floor, progress.Match)
		case answering && needsSnapshot:
			d.tasks.startCatchUp(d.self, p.Replica, d.hard.Term)
		case d.log.BytesAfter(0) < limit:
			floor = min(floor, progress.Match)
		}
	})
	d.floor = floor
}

func (d *Driver) truncate(stored uint64) {
	const largeBytes = 1 << 20
	from, to := d.log.Truncated(), min(d.floor, stored)
	if to > from && (to-from >= d.retention.Entries || d.log.BytesAfter(0) >= largeBytes || d.sleep.asleep) {
		d.log.Truncate(to)
	}
}

// Pins returns how many snapshots keep the log from being truncated.
func (d *Driver) Pins() (n int) {
	for _, p := range d.peers {
		if p.pinned {
			n++
		}
	}
	return n
}
