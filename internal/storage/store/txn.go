package store

import (
	"math"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// txn is a descriptor transaction that is being applied.
type txn struct {
	replica.Txn
	replica.Effect
	rejected error
	parts    []wire.Stats // Of a split, left first.
	right    *Range       // Of a merge.
}

// applyTxn applies the next committed entry, which is a transaction, or starts
// what it must wait for.
func (r *Range) applyTxn(e *raftpb.Entry) {
	s, t := r.store, new(txn)
	var err error
	if t.Txn, err = replica.DecodeTxn(e); err != nil {
		r.halt(err)
		return
	}
	switch t.Effect, t.rejected = r.state.Apply(t.Txn); {
	case errors.Is(t.rejected, base.ErrHalt):
		r.halt(t.rejected)
		return
	case t.rejected != nil:
		t.State = r.state
	case t.Absorbed != nil:
		// The merge committed only after this store had synced the right side's freeze.
		if t.right = s.ranges[t.Absorbed.RangeID]; t.right == nil || t.right.state.FrozenBy != t.MergeID {
			r.halt(&apply.StorageError{Err: errors.AssertionFailedf("the frozen right side of its merge, %v, is missing", t.Absorbed.RangeID)})
			return
		}
		if !s.idle(r, t.right) {
			return
		}
	case len(t.Born) > 0:
		if t.parts = make([]wire.Stats, 1+len(t.Born)); r.applied.Stats.Total() > 0 {
			r.measure(t)
			return
		}
	}
	r.commitTxn(t)
}

// measure has a worker size the parts of a split, and then commits it.
func (r *Range) measure(t *txn) {
	spans, whole := []rangedesc.Span{t.State.Desc.Span}, r.applied.Stats
	for _, born := range t.Born {
		spans = append(spans, born.Desc.Span)
	}
	r.start(&job{
		busy: &r.applying,
		work: func(*apply.Applier) (err error) {
			t.parts, err = apply.Divide(r.store.disk, whole, spans)
			return err
		},
		then: func() { r.commitTxn(t) },
	})
}

// commitTxn writes all that a transaction does at once, and then lets it be seen.
func (r *Range) commitTxn(t *txn) {
	s, entries, before := r.store, r.takeCommitted(1), r.state.Desc
	at := wire.EntryID{Index: entries[0].GetIndex(), Term: entries[0].GetTerm()}
	r.claim(entries[0])
	if after := t.State.Desc; after.Removed(r.self.ReplicaID) {
		s.remove(r, r.self.ReplicaID+1, &after)
		return
	}

	s.commit() // What follows reads the disk.
	record := t.history(before)
	r.state, r.applied.Last, r.applied.Conf = t.State, at, at
	var born []func()
	switch {
	case t.right != nil:
		r.applied.Stats, r.applied.Cursor = r.applied.Stats.Add(t.right.applied.Stats), nil
		Erase(s.pending(), t.right.asStored(), math.MaxInt32)
	case t.parts != nil:
		r.applied.Stats, r.applied.Cursor = t.parts[0], nil
		for i, state := range t.Born {
			born = append(born, r.bear(state, t.parts[i+1], *record))
		}
	}
	PutState(s.pending(), r.state, &r.applied, record)

	r.group.Reconfigure(r.state.Desc, at)
	r.group.Applied(entries)
	r.drain() // So that a leader that has stepped down is never seen to lead.
	for _, start := range born {
		start()
	}
	r.flushed()
	r.setSize(r.applied.Stats)
	if t.right != nil {
		t.right.absorbed()
	}
	if t.right != nil || t.parts != nil {
		s.publishIndex()
	}
	// The status must change before the write clears any data that it had.
	r.AppliedTxn(at.Index, at.Term, r.state, t.rejected)
	s.commit()
	r.releaseReads()
	if r.group.Leading() {
		for _, old := range before.Replicas {
			if r.state.Desc.Removed(old.ReplicaID) {
				r.tellRemoved(old)
			}
		}
		s.cfg.Watcher.Changed(r)
	}
}

// bear adds a split's new range to the pending write, and returns what starts it.
func (r *Range) bear(state replica.State, stats wire.Stats, birth wire.HistoryRecord) (start func()) {
	s := r.store
	self, _ := state.Desc.ByID(r.self.ReplicaID)
	hard, admitted := s.admit(state.Desc.RangeID, self.ReplicaID)
	if !admitted {
		// This store is late, and that replica has since been removed or replaced.
		inherited := keys.In(state.Desc.Span)
		s.disk.Clear(s.pending(), inherited[:]...)
		return func() {}
	}
	applied, log := Create(s.disk, s.pending(), state, stats, hard, birth)
	return func() {
		var leader rangedesc.Replica
		var led bool
		if early := s.ranges[state.Desc.RangeID]; early != nil && early.self.ReplicaID == self.ReplicaID {
			leader, led = early.group.LeaderReplica()
		}
		child := s.add(self, state, applied, log)
		// Its first answer vouches for the state that the split gave it.
		s.needDisk(&child.durable)
		child.guard(func() {
			if led {
				child.group.Follow(leader, hard.Term, true)
			} else if r.group.Leading() {
				child.group.Campaign()
			}
		})
	}
}

// absorbed ends the right side of a merge. It was frozen, so none of the writes
// in its log applied, and they can go to the range that took it in.
func (r *Range) absorbed() {
	for _, b := range r.proposed {
		r.finish(b, base.ErrNotLeader)
	}
	r.proposed = nil
	r.store.forget(r, errMerged, nil)
}

// history returns the record of t, or nil if it leaves the descriptor alone.
func (t *txn) history(before rangedesc.Descriptor) *wire.HistoryRecord {
	after := t.State.Desc
	record := &wire.HistoryRecord{Time: t.Time, Reason: t.Reason, Details: t.Details, Before: before}
	switch {
	case after.Generation == before.Generation:
		return nil
	case t.Kind == replica.Split:
		record.Kind = "split"
	case t.Kind == replica.CommitMerge:
		record.Kind = "merge"
	case t.Kind == replica.Thaw:
		record.Kind = "thaw"
	case t.Decides:
		record.Kind = "swap"
	case before.Joint():
		record.Kind = "leave"
	case len(after.Replicas) > len(before.Replicas):
		record.Kind = "add"
	default:
		record.Kind = "remove"
	}
	return record
}
