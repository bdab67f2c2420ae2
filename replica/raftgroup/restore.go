package raftgroup

import (
	"bytes"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
)

// Snapshot is what a recipient must know of a snapshot to decide on it.
type Snapshot struct {
	Header
	Applied Checkpoint // What its data holds.
}

// Validate checks what can be checked of a peer's snapshot without its group.
func (s *Snapshot) Validate() error {
	desc, last := s.Applied.State.Desc, s.Applied.Last
	self, _ := desc.ByID(s.To.ReplicaID)
	switch {
	case desc.RangeID != s.Range || self.StoreID != s.To.StoreID:
		return errs.Errorf("%v does not have the replica that it is for", desc)
	case last.Index == 0 || last.Term == 0 || last.Term > s.Term:
		return errors.New("its place in the log is impossible")
	}
	return errs.Join(desc.Validate(), s.acknowledgement(last.Index).Validate())
}

// HardState returns the hard state to store with the snapshot, given the one that the
// recipient has. It fails if the snapshot is from a leader that has been deposed.
func (s *Snapshot) HardState(hard HardState) (HardState, error) {
	if s.Term < hard.Term {
		return hard, errs.Errorf("it is from term %d, and the replica is in term %d", s.Term, hard.Term)
	}
	if s.Term > hard.Term {
		hard.Term, hard.Vote = s.Term, 0
	}
	hard.Commit = s.Applied.Last.Index
	return hard, nil
}

// Needs reports whether the replica needs a snapshot that has passed HardState. If
// not, its log already reaches that far, and the sender is to be told so once the log
// is durable. To take the snapshot even so could drop entries that it has acknowledged.
func (d *Driver) Needs(s *Snapshot) (bool, error) {
	if d.replica == nil {
		return true, nil
	}
	d.Drain()
	if at := s.Applied.Last; at.Index <= d.hard.Commit || d.holds(at) {
		d.Follow(s.From, s.Term, false)
		d.Drain()
		return false, d.stopped
	}
	if !bytes.Equal(d.state.Desc.Span.Start, s.Applied.State.Desc.Span.Start) {
		return false, errors.New("malformed snapshot: it moves the range's start")
	}
	return true, d.stopped
}

// Restore has an initialised replica go on from a snapshot, with the empty log that
// follows it. No entry may be in the middle of being applied. An uninitialised
// replica is instead stopped, and replaced by a new Driver that is told to Follow.
func (d *Driver) Restore(s *Snapshot, log Log) {
	if d.stopped != nil {
		return
	}
	if err := d.start(d.self, log, s.Applied); err != nil {
		d.halt(err)
	}
	d.Follow(s.From, s.Term, false)
}
