package replica

import (
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// OpID names an operation, so that a caller can ask any leader what became of it.
type OpID uint64

// NewOpID returns a random ID, which is never zero.
func NewOpID() OpID { return OpID(rand.Uint64() | 1) }

// Kind is what a transaction does.
type Kind int32

// The kinds of transaction.
const (
	Reconfigure Kind = iota // One step of a replica change.
	Split
	MarkManual // Marks the boundary at the range's start as a caller's.
	BeginMerge // On the left range, which it locks.
	Freeze     // On the right range.
	CommitMerge
	AbortMerge
	Thaw       // On the right range, after AbortMerge.
	ClearMerge // On the left range, after Thaw.

	kinds // How many this version knows.
)

// decidedKept is how many operations a State remembers.
const decidedKept = 32

// Effect is the result of a transaction that applies.
type Effect struct {
	State State
	// Born holds the new ranges of a split.
	Born []State
	// Absorbed is the right range of a merge that has committed.
	Absorbed *rangedesc.Descriptor
}

// Apply returns what txn does to s. It is deterministic. An error rejects the
// transaction: the host then changes nothing, Raft's configuration included.
// The one exception is ErrHalt, which a transaction from DecodeTxn never gives.
func (s State) Apply(txn Txn) (Effect, error) {
	err := txn.checkKnown()
	if err != nil {
		return Effect{}, err
	}
	e := Effect{State: s}
	switch txn.Kind {
	case Reconfigure, Split, MarkManual, BeginMerge:
		if err = s.admit(txn); err == nil {
			err = e.reshape(txn)
		}
	case Freeze, Thaw:
		err = e.mergeRight(txn)
	case CommitMerge, AbortMerge, ClearMerge:
		err = e.mergeLeft(txn)
	default:
		err = errs.Mark(errors.AssertionFailedf("nothing applies a transaction of kind %d", txn.Kind), ErrHalt)
	}
	if err != nil {
		return Effect{}, err
	}
	if txn.Decides {
		e.State.Decided = slices.Concat(s.Decided[max(0, len(s.Decided)+1-decidedKept):], []OpID{txn.Op})
	}
	return e, nil
}

// admit is the optimistic lock.
func (s State) admit(txn Txn) error {
	if txn.Generation != s.Desc.Generation {
		expected := rangedesc.Descriptor{RangeID: s.Desc.RangeID, Span: s.Desc.Span, Generation: txn.Generation}
		return &DescriptorChangedError{Expected: expected, Actual: s.Desc.Clone()}
	}
	if s.Merging() {
		return errors.Newf("%w: %v is being merged", ErrBusy, s.Desc.RangeID)
	}
	return nil
}

func (e *Effect) reshape(txn Txn) error {
	s := &e.State
	switch txn.Kind {
	case Reconfigure:
		err := s.Desc.CheckStep(txn.Next)
		s.Desc = txn.Next
		return err
	case Split:
		parts, err := s.Desc.Split(txn.Keys, txn.RangeIDs)
		if err != nil {
			return err
		}
		s.Desc = parts[0]
		for _, part := range parts[1:] {
			e.Born = append(e.Born, State{Desc: part, Manual: txn.Manual})
		}
	case MarkManual:
		s.Manual = true
	default:
		_, err := s.Desc.Merge(txn.Next)
		s.Merge = &Merge{ID: txn.MergeID, Op: txn.Op, Right: txn.Next, Manual: txn.Manual}
		return err
	}
	return nil
}

// mergeRight freezes or thaws. A freeze leaves the generation alone and a thaw
// raises it, so that neither does anything when it arrives late or twice.
func (e *Effect) mergeRight(txn Txn) error {
	s := &e.State
	switch {
	case txn.Kind == Thaw:
		if s.Desc.Generation == txn.Generation {
			s.Desc, s.FrozenBy = s.Desc.Bump(), 0
		}
		return nil
	case txn.MergeID == 0:
		return errors.Newf("%w: a freeze needs a merge ID", ErrInvalidChange)
	case s.FrozenBy == txn.MergeID:
		return nil
	case s.Manual && !txn.Manual:
		return errors.Newf("%w: the start of %v was split by hand", ErrInvalidChange, s.Desc.RangeID)
	}
	err := s.admit(txn)
	s.FrozenBy = txn.MergeID
	return err
}

// mergeLeft ends a merge. Of a commit and an abort, the first wins.
func (e *Effect) mergeLeft(txn Txn) (err error) {
	s := &e.State
	if s.Merge == nil || s.Merge.ID != txn.MergeID || s.Merge.Aborted != (txn.Kind == ClearMerge) {
		return errors.Newf("%w: that merge of %v has already ended", ErrInvalidChange, s.Desc.RangeID)
	}
	merge := *s.Merge
	s.Merge = nil
	switch txn.Kind {
	case CommitMerge:
		s.Desc, err = s.Desc.Merge(merge.Right)
		e.Absorbed = &merge.Right
	case AbortMerge:
		merge.Aborted = true
		s.Merge = &merge
	default:
	}
	return err
}

// Merging reports whether the range is either side of an open merge.
func (s State) Merging() bool { return s.Merge != nil || s.FrozenBy != 0 }

// Unfinished reports whether the range has work that its leader must finish.
func (s State) Unfinished() bool { return s.Desc.Changing() || s.Merge != nil }

// HasDecided reports whether op is among the latest operations that took effect.
func (s State) HasDecided(op OpID) bool { return slices.Contains(s.Decided, op) }

// Remembers reports whether HasDecided knows of every operation since generation.
// It relies on each deciding transaction raising the generation.
func (s State) Remembers(generation int64) bool {
	return len(s.Decided) < decidedKept || s.Desc.Generation-generation <= decidedKept
}
