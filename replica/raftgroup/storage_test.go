package raftgroup

import (
	"testing"

	"go.etcd.io/raft/v3"
)

// bounds is a Log of the entries from 11 to 20, which panics if it is asked for any.
type bounds struct{ Log }

func (bounds) Truncated() uint64 { return 10 }
func (bounds) Last() uint64      { return 20 }

//nolint:errorlint // Raft compares these errors with ==.
func TestLogIsNeverAskedForWhatItLacks(t *testing.T) {
	s := &raftStorage{log: bounds{}}
	_, entriesBefore := s.Entries(10, 12, 1)
	_, termBefore := s.Term(9)
	if entriesBefore != raft.ErrCompacted || termBefore != raft.ErrCompacted {
		t.Errorf("before its start: got %v and %v", entriesBefore, termBefore)
	}
	_, entriesAfter := s.Entries(20, 22, 1)
	_, termAfter := s.Term(21)
	if entriesAfter != raft.ErrUnavailable || termAfter != raft.ErrUnavailable {
		t.Errorf("after its end: got %v and %v", entriesAfter, termAfter)
	}
}
