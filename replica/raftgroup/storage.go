package raftgroup

import (
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// raftStorage is a Log as Raft needs it. Raft compares errors with ==, so its own go
// back bare.
type raftStorage struct {
	log  Log
	hard HardState
	conf *raftpb.ConfState // Derived from the descriptor, and never stored.
}

func (d *Driver) storage() *raftStorage {
	return &raftStorage{log: d.log, hard: d.hard, conf: d.state.Desc.ConfState()}
}

func (s *raftStorage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return &raftpb.HardState{Term: &s.hard.Term, Vote: &s.hard.Vote, Commit: &s.hard.Commit}, s.conf, nil
}

// Entries may return none. Raft then sends or applies nothing for now, and asks again.
// The one place where it would panic is the start of an election: see mayCampaign.
func (s *raftStorage) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	switch {
	case lo <= s.log.Truncated():
		return nil, raft.ErrCompacted
	case hi > s.log.Last()+1:
		return nil, raft.ErrUnavailable
	default:
		return s.log.Entries(lo, hi, maxSize)
	}
}

func (s *raftStorage) Term(i uint64) (uint64, error) {
	switch {
	case i < s.log.Truncated():
		return 0, raft.ErrCompacted
	case i > s.log.Last():
		return 0, raft.ErrUnavailable
	default:
		return s.log.Term(i), nil
	}
}

func (s *raftStorage) FirstIndex() (uint64, error) { return s.log.Truncated() + 1, nil }

func (s *raftStorage) LastIndex() (uint64, error) { return s.log.Last(), nil }

// Snapshot never gives Raft one: the driver sees who has fallen behind the log, and
// has its Env send one. So no follower enters Raft's snapshot state, which has no timeout.
func (s *raftStorage) Snapshot() (*raftpb.Snapshot, error) {
	return nil, raft.ErrSnapshotTemporarilyUnavailable
}

// holds reports whether the log has this entry, or was truncated at it.
func (d *Driver) holds(e EntryID) bool { return logHolds(d.log, e) }

func logHolds(log Log, e EntryID) bool {
	return log.Truncated() <= e.Index && e.Index <= log.Last() && log.Term(e.Index) == e.Term
}

// mayCampaign reports whether the log has at hand all that is committed and not
// applied, which Raft searches for conf changes before it starts an election.
func (d *Driver) mayCampaign() bool {
	const mostBytes = 8 << 20 // A log need not keep more than this at hand.
	if d.log.BytesAfter(d.applied.Index)-d.log.BytesAfter(min(d.hard.Commit, d.log.Last())) > mostBytes {
		return false
	}
	for next, end := d.applied.Index+1, min(d.hard.Commit, d.log.Last())+1; next < end; {
		entries, err := d.log.Entries(next, end, math.MaxUint64)
		if err != nil || len(entries) == 0 {
			return false
		}
		next += uint64(len(entries))
	}
	return true
}

// Loaded says that the log now has entries that it earlier had to go without.
func (d *Driver) Loaded() {
	if d.stopped == nil && d.isLeader() {
		d.Wake()
		d.heartbeat(0) // Raft sends a follower what it lacks when that answers.
	}
}
