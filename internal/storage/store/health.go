package store

import (
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// health is what the loop last published of how a replica and its followers keep up.
type health struct {
	stuck     string // What keeps the replica from applying its log, if anything does.
	unapplied uint64 // Entries that it knows to be committed.
	own       replica.Follower
	progress  replica.Progress // It has no followers unless the replica leads.
}

func (m *member) publishHealth() {
	st := m.handle.Status()
	commit, applied := m.driver.Hard().Commit, m.driver.Applied().Last.Index
	if m.owed == 0 && st.Leader != 0 {
		m.owed = commit
	}
	if st.Leader != st.ID && !m.stall.stuck() && applied >= commit {
		m.handle.health.Store(nil)
		return
	}
	own := m.driver.Condition()
	own.Unproven = applied < m.owed
	m.handle.health.Store(&health{stuck: m.stall.String(), unapplied: commit - min(applied, commit), own: own, progress: m.driver.Progress()})
}

// tickStall deals with a replica whose job does not end.
func (m *member) tickStall() {
	s := m.loop.store
	m.stall.tick(m.flushing)
	m.proposals.noteCommitted(m.driver.Hard().Commit)
	if m.driver.Throttled() {
		m.handle.writes.yieldStore()
	}
	// As with a store that stays silent, the others do better to replace it.
	if replace := m.stall.stuck() && m.stall.stuckFor(s.cfg.DeadAfter()); replace != m.tally.overdue {
		m.tally.overdue = replace
		s.totals.stuck.set(m.handle.id, replace)
	}
	if m.stall.stuck() && !m.driver.Leading() {
		m.abandonWrites(errors.New("the replica is stuck"))
	}
}

// abandonWrites gives up on the writes in the log, even those that a worker has.
func (m *member) abandonWrites(why error) {
	m.proposals.recall()
	m.proposals.abandon(why)
}

// Ailments returns the followers that are not caught up, if the replica leads. It is at
// most a tick out of date.
func (r *Range) Ailments() replica.Ailments {
	h := r.health.Load()
	if h == nil {
		return nil
	}
	return h.progress.Ailments(r.Status().Desc, func(id rangedesc.StoreID) (replica.Store, bool) {
		s, _, known := r.store.cfg.Liveness.Store(id)
		return s, known
	})
}

// Stuck says what keeps the replica from applying its log, or is empty.
func (r *Range) Stuck() string {
	if h := r.health.Load(); h != nil {
		return h.stuck
	}
	return ""
}

// Condition returns what the replica itself knows of how it keeps up, for replica.Judge. Only its
// leader knows what it lacks. Like the two below, it is at most a tick out of date.
func (r *Range) Condition() replica.Follower {
	if h := r.health.Load(); h != nil {
		return h.own
	}
	return replica.Follower{}
}

// Unapplied returns how many committed entries the replica has yet to apply.
func (r *Range) Unapplied() uint64 {
	if h := r.health.Load(); h != nil {
		return h.unapplied
	}
	return 0
}

// LagOf returns the lag of a follower, if this replica leads. Otherwise it is zero.
func (r *Range) LagOf(follower rangedesc.ReplicaID) time.Duration {
	if h := r.health.Load(); h != nil {
		return h.progress.Followers[follower].Lag
	}
	return 0
}

// blocked reports whether the replica leads, and too few followers take entries for any to commit.
func (r *Range) blocked() bool {
	h := r.health.Load()
	return h != nil && !r.Status().Desc.HasQuorum(func(other rangedesc.Replica) bool {
		f := h.progress.Followers[other.ReplicaID]
		return !f.Silent && (!f.NeedsSnapshot || f.Lag < replica.BehindAfter) // A new range needs one for a moment.
	})
}
