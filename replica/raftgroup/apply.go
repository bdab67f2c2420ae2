package raftgroup

import (
	"slices"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

func isTxn(e *raftpb.Entry) bool { return e.GetType() != raftpb.EntryNormal }

// Applied returns how far the log has been applied.
func (d *Driver) Applied() Checkpoint {
	return Checkpoint{State: d.state, Last: d.applied, Conf: d.conf}
}

// Unapplied returns how many committed entries wait to be applied. Raft holds further
// ones back while those take 16 MiB.
func (d *Driver) Unapplied() int { return len(d.committed) }

// Commands returns the committed entries that are to be applied next, up to the first
// transaction. One with no data is a new leader's first. They are read-only, and any
// goroutine may apply them. It returns the same ones until AppliedCommands.
func (d *Driver) Commands() []*raftpb.Entry {
	n := slices.IndexFunc(d.committed, isTxn)
	if n < 0 {
		n = len(d.committed)
	}
	return d.committed[:n:n]
}

// AppliedCommands says that the first n of Commands have been applied.
func (d *Driver) AppliedCommands(n int) {
	if d.stopped != nil || n == 0 {
		return
	}
	defer d.haltOnPanic()
	d.advance(n)
	d.replica.Applied(d.applied.Index, d.applied.Term)
}

// advance tells Raft that the next n committed entries are applied.
func (d *Driver) advance(n int) {
	entries := d.committed[:n:n]
	d.committed = d.committed[n:]
	if len(d.committed) == 0 {
		d.committed = nil // So as not to keep the entries.
	}
	d.applied = IDOf(entries[n-1])
	_ = d.raft().Step(&raftpb.Message{ // It cannot fail.
		Type: raftpb.MsgStorageApplyResp.Enum(), From: new(raft.LocalApplyThread), Entries: entries,
	})
}

// Transition is what a committed transaction does to a replica.
type Transition struct {
	Txn    replica.Txn
	Before rangedesc.Descriptor
	// After is to be stored, in one write with Born and Absorbed. Even a transaction
	// that is Rejected moves it on in the log.
	After    Checkpoint
	Born     []replica.State       // The new ranges of a split.
	Absorbed *rangedesc.Descriptor // The right range of a merge that has committed.
	Rejected error
	// Removed says that it takes this replica out of the range. The replica is then to
	// be stopped and deleted, with After.State.Desc as the proof.
	Removed bool
}

// Next returns the entry that is to be applied next, or nil. It is read-only.
func (d *Driver) Next() *raftpb.Entry {
	if len(d.committed) == 0 {
		return nil
	}
	return d.committed[0]
}

// TxnIsNext reports whether the next entry to apply is a transaction.
func (d *Driver) TxnIsNext() bool { return len(d.committed) > 0 && isTxn(d.committed[0]) }

// NextTxn returns what the next entry does, if TxnIsNext. It changes nothing until
// AppliedTxn. If this version cannot apply the entry as its peers will, the replica
// halts and it returns nil.
func (d *Driver) NextTxn() *Transition {
	if !d.TxnIsNext() {
		return nil
	}
	at := IDOf(d.committed[0])
	t := &Transition{Before: d.state.Desc, After: Checkpoint{State: d.state, Last: at, Conf: at}}
	if at.Index <= d.adopted {
		t.Rejected = replica.ErrNotTxn
		return t
	}
	txn, err := replica.DecodeTxn(d.committed[0])
	if err != nil {
		d.Halt(err)
		return nil
	}
	effect, err := d.state.Apply(txn)
	if errors.Is(err, replica.ErrHalt) {
		d.Halt(err)
		return nil
	}
	t.Txn, t.Rejected = txn, err
	if err == nil {
		t.After.State = effect.State
		t.Born, t.Absorbed = effect.Born, effect.Absorbed
		t.Removed = effect.State.Desc.Removed(d.self.ReplicaID)
	}
	return t
}

// AppliedTxn says that t is stored, or is sure to be before anything that follows it.
// It passes the change to Raft, and lets those who wait on the Replica see it.
func (d *Driver) AppliedTxn(t *Transition) {
	if d.stopped != nil {
		return
	}
	after := t.After.State
	d.conf = t.After.Conf
	d.setState(after)
	d.reconfigure(t.Before.ConfChanges(after.Desc))
	// Even if that has halted the replica, this is the state that is stored.
	d.replica.AppliedTxn(d.conf.Index, d.conf.Term, after, t.Rejected)
	if !d.Leading() {
		return
	}
	for _, old := range t.Before.Replicas {
		if after.Desc.Removed(old.ReplicaID) {
			d.tellRemoved(old)
		}
	}
}

// reconfigure tells Raft that the next entry, which makes these changes, is applied.
func (d *Driver) reconfigure(changes []*raftpb.ConfChangeV2) {
	defer d.haltOnPanic()
	for _, cc := range changes {
		d.raft().ApplyConfChange(cc)
	}
	d.advance(1)
	d.Drain() // So that a leader that has stepped down is never seen to lead.
}
