package store

import (
	"context"
	"math"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/rangedesc"
)

// Data is deleted only on proof, and with a tombstone in the same write. The
// tombstone is the least replica ID of the range that the store may still hold.

// mergedAway is the tombstone of a range that no longer exists.
const mergedAway rangedesc.ReplicaID = math.MaxInt32

var (
	errRemoved = errors.New("the replica was removed")
	errMerged  = errors.New("the range was merged away")
)

// Prove gives the store descriptors that some replica has applied, and removes
// the replicas that they prove to be gone.
func (s *Store) Prove(ctx context.Context, descs []rangedesc.Descriptor) error {
	return s.call(ctx, func(l *loop) {
		for _, desc := range descs {
			l.prove(desc)
		}
	})
}

func (l *loop) prove(desc rangedesc.Descriptor) {
	if m := l.members[desc.RangeID]; m != nil {
		l.removed(m.replicaID(), desc)
	}
	for _, m := range l.overlapping(desc.Span) {
		if mergedInto(m.desc(), &desc) && !l.awaitsMerge(m) {
			l.remove(m, mergedAway, nil)
		}
	}
}

// mergedInto reports whether later, of another range, proves that old's range was merged
// away. A range keeps its start key for life.
func mergedInto(old, later *rangedesc.Descriptor) bool {
	return later.RangeID != old.RangeID && later.Generation > old.Generation && later.Span.Contains(old.Span.Start)
}

// awaitsMerge reports whether m's left neighbour here has yet to take it in.
func (l *loop) awaitsMerge(m *member) bool {
	left, found := l.index.Before(m.desc().Span.Start)
	if !found {
		return false
	}
	merge := l.members[left.id].driver.State().Merge
	return merge != nil && merge.Right.RangeID == m.handle.id
}

// removed acts on word that the replica with this ID is not in proof.
func (l *loop) removed(id rangedesc.ReplicaID, proof rangedesc.Descriptor) {
	if !proof.Removed(id) {
		return
	}
	switch m := l.members[proof.RangeID]; {
	case m == nil:
		// Its snapshot may still be on the way.
		if _, admitted := l.absent.admit(proof.RangeID, id); admitted {
			records.PutTombstone(l.writes.Batch(), proof.RangeID, id+1)
			l.absent.bury(proof.RangeID, id+1)
		}
	case m.replicaID() <= id:
		l.remove(m, id+1, &proof)
	}
}

// remove stops a replica, and deletes it with its data as soon as it is idle.
func (l *loop) remove(m *member, tombstone rangedesc.ReplicaID, proof *rangedesc.Descriptor) {
	m.stop(errRemoved, proof)
	m.removing = true
	l.whenIdle(func() bool {
		if l.members[m.handle.id] != m {
			return true
		}
		if !l.idle(m) {
			return false
		}
		l.erase(m, tombstone)
		if m.initialised() {
			data := keys.In(m.desc().Span)
			l.writes.Clear(data[:]...)
		}
		l.writes.Commit()
		l.forget(m, errRemoved, proof)
		l.publishIndex()
		return true
	})
}

// erase adds to the pending write a tombstone for m, and the deletion of all but its data.
func (l *loop) erase(m *member, tombstone rangedesc.ReplicaID) {
	records.Erase(l.writes.Batch(), m.stored(), tombstone)
	l.absent.bury(m.handle.id, tombstone)
}
