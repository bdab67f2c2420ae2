package store

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// txn is a descriptor transaction that a member is applying.
type txn struct {
	*raftgroup.Transition
	member *member
	parts  []wire.Stats // The sizes that a split leaves, left first.
	right  *member      // The one that a merge takes in.
}

// applyTxn applies the next committed entry, which is a transaction, or starts
// what that must wait for.
func (m *member) applyTxn() {
	t := &txn{Transition: m.driver.NextTxn(), member: m}
	switch {
	case t.Transition == nil: // It has halted.
	case t.Removed:
		m.claim(t.After.Last)
		m.loop.remove(m, m.replicaID()+1, &t.After.State.Desc)
	case t.Absorbed != nil:
		t.merge()
	case len(t.Born) > 0:
		t.split()
	default:
		t.commit()
	}
}

// merge commits a merge once both sides are idle.
func (t *txn) merge() {
	m := t.member
	// The merge committed only after this store had synced the right side's freeze.
	t.right = m.loop.members[t.Absorbed.RangeID]
	if t.right == nil || t.right.driver.State().FrozenBy != t.Txn.MergeID {
		m.driver.Halt(errors.AssertionFailedf("the frozen right side of its merge, %v, is missing", t.Absorbed.RangeID))
	} else if m.loop.idle(m, t.right) {
		t.commit()
	}
}

// split has a worker size the parts of a split, and then commits it.
func (t *txn) split() {
	m := t.member
	whole, d := m.applied.Stats, m.loop.store.Disk()
	if whole.Most() == 0 {
		t.parts = make([]wire.Stats, 1+len(t.Born))
		t.commit()
		return
	}
	spans := []rangedesc.Span{t.After.State.Desc.Span}
	for _, born := range t.Born {
		spans = append(spans, born.Desc.Span)
	}
	m.applying = true
	m.loop.workers.give(m.handle, &job{
		long: true,
		work: func(*apply.Applier) (err error) {
			t.parts, err = apply.Divide(d, whole, spans)
			return err
		},
		ended: func() {
			m.applying = false
			if !m.stopped() {
				t.commit()
			}
		},
	})
}

// commit writes all that the transaction does at once, and lets it be seen.
func (t *txn) commit() {
	m, l := t.member, t.member.loop
	m.claim(t.After.Last)
	record := historyOf(t.Transition)
	applied := m.applied
	applied.Last, applied.Conf = t.After.Last, t.After.Conf
	switch {
	case t.right != nil:
		applied.Stats, applied.Cursor = applied.Stats.Add(t.right.applied.Stats), nil
		l.erase(t.right, mergedAway)
	case t.parts != nil:
		applied.Stats, applied.Cursor = t.parts[0], nil
	}
	for i, state := range t.Born {
		t.create(state, t.parts[i+1], *record)
	}
	records.PutState(l.writes.Batch(), t.After.State, &applied, record)
	m.setStored(applied)

	if t.right != nil {
		// It was frozen, so none of the writes in its log applied, and they can come here.
		t.right.proposals.fail(base.ErrNotLeader)
		l.forget(t.right, errMerged, nil)
	}
	if t.right != nil || t.parts != nil {
		l.publishIndex()
	}
	m.driver.AppliedTxn(t.Transition) // Readers must let go before the write clears any data.
	l.writes.Commit()                 // It must be queued ahead of the replica's next flush.
	m.publishEnd()
	if m.driver.Leading() {
		m.publishHealth()
		l.store.cfg.Watcher.Changed(m.handle)
	}
}

// create adds a split's new range to the pending write, and starts its replica.
func (t *txn) create(state replica.State, stats wire.Stats, birth wire.HistoryRecord) {
	parent, l := t.member, t.member.loop
	id := state.Desc.RangeID
	self, _ := state.Desc.ByID(parent.replicaID())
	hard, admitted := l.admit(id, self.ReplicaID)
	if !admitted {
		// This store is late, and that replica has since been removed or replaced.
		inherited := keys.In(state.Desc.Span)
		l.writes.Clear(inherited[:]...)
		return
	}
	var leader rangedesc.Replica
	var led bool
	if early := l.members[id]; early != nil && early.replicaID() == self.ReplicaID {
		leader, led = early.driver.Leader()
	}
	child := l.add(self, records.Create(l.store.Disk(), l.writes.Batch(), state, stats, hard, birth))
	child.log.CoverPending() // Its first answer vouches for the state that the split gave it.
	switch {
	case led:
		child.driver.Follow(leader, hard.Term, true)
	case parent.driver.Leading():
		child.driver.Campaign()
	default:
		child.driver.RepeatVote()
	}
}

// historyOf returns the record of t, or nil if it leaves the descriptor alone.
func historyOf(t *raftgroup.Transition) *wire.HistoryRecord {
	before, after := t.Before, t.After.State.Desc
	record := &wire.HistoryRecord{Time: t.Txn.Time, Reason: t.Txn.Reason, Details: t.Txn.Details, Failure: t.Txn.Failure, Before: before}
	switch {
	case after.Generation == before.Generation:
		return nil
	case t.Txn.Kind == replica.Split:
		record.Kind = "split"
	case t.Txn.Kind == replica.CommitMerge:
		record.Kind = "merge"
	case t.Txn.Kind == replica.Thaw:
		record.Kind = "thaw"
	case t.Txn.Decides:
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
