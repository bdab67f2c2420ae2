package store

import (
	"context"
	"math"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

// Data is deleted only on proof, and with a tombstone in the same write. The
// tombstone is the least replica ID of the range that the store may still hold.

var (
	errRemoved = errors.New("the replica was removed")
	errMerged  = errors.New("the range was merged away")
)

// Prove gives the store descriptors that some replica has applied, and removes
// the replicas that they prove to be gone.
func (s *Store) Prove(ctx context.Context, descs []rangedesc.Descriptor) error {
	return s.call(ctx, func() error {
		for _, desc := range descs {
			s.prove(desc)
		}
		return nil
	})
}

func (s *Store) prove(desc rangedesc.Descriptor) {
	if r := s.ranges[desc.RangeID]; r != nil {
		s.removed(r.self.ReplicaID, desc)
	}
	for _, r := range overlapping(s.tree, desc.Span) {
		if r.id != desc.RangeID && r.mergedInto(desc) && !s.awaitsMerge(r) {
			s.remove(r, math.MaxInt32, nil)
		}
	}
}

// mergedInto reports whether desc, of another range, proves that r was merged
// away. A range keeps its start key for life.
func (r *Range) mergedInto(desc rangedesc.Descriptor) bool {
	return desc.Generation > r.state.Desc.Generation && desc.Span.Contains(r.state.Desc.Span.Start)
}

// awaitsMerge reports whether r's left neighbour here has yet to take it in.
func (s *Store) awaitsMerge(r *Range) (awaits bool) {
	s.tree.DescendLessOrEqual(indexed{start: r.state.Desc.Span.Start}, func(e indexed) bool {
		merge := e.r.state.Merge
		awaits = merge != nil && merge.Right.RangeID == r.id
		return e.r == r
	})
	return awaits
}

// removed acts on word that the replica with this ID is not in proof.
func (s *Store) removed(id rangedesc.ReplicaID, proof rangedesc.Descriptor) {
	if !proof.Removed(id) {
		return
	}
	switch r := s.ranges[proof.RangeID]; {
	case r == nil:
		// Its snapshot may still be on the way.
		if _, admitted := s.admit(proof.RangeID, id); admitted {
			s.pending().PutNumber(keys.Tombstone.Of(proof.RangeID), uint64(id)+1)
			s.pending().Drop(keys.HardState.Of(proof.RangeID))
			s.commit()
		}
	case r.self.ReplicaID <= id:
		s.remove(r, id+1, &proof)
	}
}

// remove deletes a replica and its data, as soon as no worker has it.
func (s *Store) remove(r *Range, tombstone rangedesc.ReplicaID, proof *rangedesc.Descriptor) {
	r.end(errRemoved, proof)
	s.whenIdle(func() bool {
		if s.ranges[r.id] != r {
			return true
		} else if !s.idle(r) {
			return false
		}
		s.commit()
		Erase(s.pending(), r.asStored(), tombstone)
		if r.initialised() {
			data := keys.In(r.state.Desc.Span)
			s.disk.Clear(s.pending(), data[:]...)
		}
		s.commit()
		s.forget(r, errRemoved, proof)
		s.publishIndex()
		return true
	})
}

func (r *Range) asStored() Stored { return Stored{r.state, r.applied, r.log} }

// Erase adds to b a tombstone for a replica, and the deletion of all but its data.
func Erase(b disk.Batch, r Stored, tombstone rangedesc.ReplicaID) {
	id := r.State.Desc.RangeID
	b.PutNumber(keys.Tombstone.Of(id), uint64(tombstone))
	for _, kind := range [...]keys.Kind{keys.State, keys.Applied, keys.Record, keys.HardState, keys.Truncated} {
		b.Drop(kind.Of(id))
	}
	for slot := range min(r.Applied.History, keys.HistorySlots) {
		b.Drop(keys.History.At(id, slot))
	}
	r.Log.Erase(b)
}
