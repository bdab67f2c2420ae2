package engine

import (
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Log is a replica's raftgroup.Log. It belongs to its committer's owner, and never waits
// for the disk.
type Log struct {
	*raftlog.Log
	committer *Committer
	events    LogEvents
	durable   point // Once it is reached, all that the replica has written is durable.
	waiting   int   // How many calls of AfterSync have yet to end.

	windows  windows
	fetching bool  // A read of the disk is under way.
	damage   error // Why one failed.
}

// LogEvents are what a Log tells its replica, on the owner's goroutine.
type LogEvents struct {
	Synced func() // A call of AfterSync that had to wait has ended.
	Loaded func() // Entries that were asked for are now at hand.
}

// NewLog returns l as a driver needs it. Any records that it has in the journal must
// have been spilled.
func (c *Committer) NewLog(l *raftlog.Log, events LogEvents) *Log {
	return &Log{Log: l, committer: c, events: events}
}

// Save implements raftgroup.Log.
func (l *Log) Save(hard raftgroup.HardState, entries []*raftpb.Entry) {
	c := l.committer
	spilled := !l.Journaled()
	if toPebble := l.Log.Save(c, hard, entries); toPebble {
		l.windows = nil // It may have replaced their entries.
		l.CoverPending()
		return
	}
	if spilled {
		c.journaled[l] = struct{}{}
	}
	c.coverJournal(&l.durable)
}

// CoverPending counts the pending write as the replica's, so that AfterSync waits for it.
func (l *Log) CoverPending() { l.committer.coverPebble(&l.durable) }

// AfterSync implements raftgroup.Log.
func (l *Log) AfterSync(done func()) {
	c := l.committer
	if l.waiting == 0 && c.reached(l.durable) {
		done()
		return
	}
	l.waiting++
	c.waiters = append(c.waiters, waiter{at: l.durable, call: func() {
		l.waiting--
		done()
		l.events.Synced()
	}})
}

// Truncate implements raftgroup.Log.
func (l *Log) Truncate(index uint64) { l.Log.Truncate(l.committer.Batch(), index) }

// Entries implements raftgroup.Log.
func (l *Log) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	hi = l.Limit(lo, hi, maxBytes)
	if entries, ok := l.Tail(lo, hi); ok {
		return entries, nil
	}
	if entries := l.windows.find(lo, hi); len(entries) > 0 {
		return entries, nil
	}
	if l.damage == nil && !l.fetching {
		l.fetch(lo)
	}
	return nil, l.damage
}

// fetch reads a window of entries from lo on, once their spill has been written.
func (l *Log) fetch(lo uint64) {
	c, read := l.committer, l.PlanRead(lo, windowBytes)
	l.fetching = true
	c.AfterWrite(func() {
		c.engine.reader.add(func() {
			entries, err := read.Run()
			c.answer(func() { l.fetched(read, entries, err) })
		})
	})
}

func (l *Log) fetched(read raftlog.Read, entries []*raftpb.Entry, err error) {
	l.fetching = false
	switch {
	case l.Outdated(read): // Whoever still wants entries will ask again.
	case err != nil:
		l.damage = err
	default:
		l.windows.add(entries)
	}
	l.events.Loaded()
}

// Tick lets go of the entries that were read and are no longer wanted.
func (l *Log) Tick() { l.windows.age() }

// Rest moves every entry out of memory, so that an idle replica costs little.
func (l *Log) Rest() {
	l.windows = nil
	l.spill(raftlog.AllSegments)
}

// spill moves to Pebble what the log has in the journal's segments up to this one.
func (l *Log) spill(segment uint64) {
	if l.Journaled() {
		l.Spill(l.committer.Batch(), segment)
	}
	l.Release()
	if !l.Journaled() {
		delete(l.committer.journaled, l)
	}
}

// Close must be called on a log that is erased or replaced, so that none of it is spilled.
func (l *Log) Close() { delete(l.committer.journaled, l) }
