package raftgroup

import (
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// route gives a message to the replica that it is for, or drops it.
func (w *worker) route(m *Message) {
	if w.misnumbered(m.From) || w.misnumbered(m.To) {
		return
	}
	if m.Proof != nil {
		w.removeIfProved(m.Proof)
		return
	}
	if m.Introduces() {
		w.introduce(m.To, nil)
	}
	if w.runs(m.To) {
		_, _ = w.driver.Step(m) // Raft copes with a message that is dropped.
	}
}

// misnumbered reports whether the descriptor gives r's ID to another store. An ID never moves,
// so the sender was bootstrapped or adopted with the stores in another order. To believe it
// would be to vote for two candidates as one, or to take this replica for removed.
func (w *worker) misnumbered(r rangedesc.Replica) bool {
	if w.driver == nil {
		return false
	}
	known, member := w.driver.State().Desc.ByID(r.ReplicaID)
	return member && known.StoreID != r.StoreID
}

// runs reports whether r is the replica that is running.
func (w *worker) runs(r rangedesc.Replica) bool {
	return w.running() && w.driver.Self().ReplicaID == r.ReplicaID
}

// introduce starts self, uninitialised, unless the store has had it or a later replica.
// A store has one replica of a range, so any earlier one has been removed, which proof
// shows if it is not nil. A stranded replica gives way only to a proof.
func (w *worker) introduce(self rangedesc.Replica, proof *rangedesc.Descriptor) {
	if self.ReplicaID <= w.log.record.Self.ReplicaID {
		return
	}
	if w.driver != nil {
		w.remove(proof)
	} else if proof != nil {
		w.removeIfProved(proof)
	}
	if w.whyHalted() == nil {
		w.log.replace(record.Log{Self: self})
		w.startDriver(record.Data{})
	}
}
