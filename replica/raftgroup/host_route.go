package raftgroup

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// route gives a message to the replica that it is for, or drops it.
func (w *worker) route(m *Message) {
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

// runs reports whether r is the replica that is running.
func (w *worker) runs(r rangedesc.Replica) bool {
	return w.running() && w.driver.Self().ReplicaID == r.ReplicaID
}

// introduce starts self, uninitialised, unless the store has had it or a later replica.
// A store has one replica of a range, so any earlier one has been removed, which proof
// shows if it is not nil.
func (w *worker) introduce(self rangedesc.Replica, proof *rangedesc.Descriptor) {
	if self.ReplicaID <= w.log.record.Self.ReplicaID {
		return
	}
	if w.driver != nil {
		w.remove(proof)
	}
	if w.whyHalted() == nil {
		w.log.replace(record.Log{Self: self})
		w.startDriver(record.Data{})
	}
}

func (w *worker) removeIfProved(proof *rangedesc.Descriptor) {
	if w.driver != nil && proof.RangeID == w.id && proof.Removed(w.driver.Self().ReplicaID) {
		w.remove(proof)
	}
}

// remove deletes a replica that has left its range, even one that has halted. The
// tombstone is durable first, so that a restart finishes the deletion.
func (w *worker) remove(proof *rangedesc.Descriptor) {
	d := w.driver
	d.Drain() // A leader that has handed over is waiting to hear of its successor.
	w.stopDriver(errors.New("the replica was removed"), proof)
	w.halted.Store(nil)
	w.log.replace(record.Log{Self: w.log.record.Self, Removed: true})
	err := w.log.flush()
	if err == nil && d.Replica() != nil {
		err = w.deleteData(d.State().Desc)
	}
	if err != nil {
		w.giveUp(err)
	}
}

func (w *worker) deleteData(desc rangedesc.Descriptor) error {
	return errors.Wrap(w.host.config.Storage.Delete(desc), "deleting the removed replica")
}
