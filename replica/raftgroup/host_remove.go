package raftgroup

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// Discard deletes the store's replica of a range if proof, a descriptor that the range
// has had, shows it to be removed. A running replica learns that by itself from any peer
// that it knows. So this is for one whose peers all left too while it was away, and for one
// that has halted, which asks nobody.
func (h *Host) Discard(ctx context.Context, proof rangedesc.Descriptor) error {
	return h.discard(ctx, proof, (*worker).removeIfProved)
}

// ForceDiscard deletes a replica that could not be loaded, even if neither of its records
// says which replica it is, so that no descriptor can prove its removal. It leaves any
// other replica alone, and fails with replica.ErrInvalidChange if current lists this store.
//
// The caller vouches that current came from the range's leader after this Host was opened.
// With an earlier descriptor, a voter could start again without its vote and its log.
func (h *Host) ForceDiscard(ctx context.Context, current rangedesc.Descriptor) error {
	if _, member := current.OnStore(h.config.Store); member {
		return errs.Errorf("%w: %v still lists %v: remove that replica first", replica.ErrInvalidChange, current, h.config.Store)
	}
	return h.discard(ctx, current, (*worker).removeUnidentified)
}

// discard runs remove on the range's goroutine, with a valid copy of proof.
func (h *Host) discard(ctx context.Context, proof rangedesc.Descriptor, remove func(*worker, *rangedesc.Descriptor)) error {
	if err := proof.Validate(); err != nil {
		return err
	}
	w, err := h.worker(proof.RangeID)
	if err != nil {
		return err
	}
	proof = proof.Clone()
	return w.do(ctx, func() error {
		remove(w, &proof)
		if w.stranded() {
			return w.whyHalted()
		}
		return nil
	})
}

// stranded reports whether the storage holds a replica that could not be loaded or deleted.
func (w *worker) stranded() bool { return w.driver == nil && w.whyHalted() != nil }

// removeIfProved never removes a stranded replica whose ID is unknown: proof may be older than it.
func (w *worker) removeIfProved(proof *rangedesc.Descriptor) {
	self := w.log.record.Self.ReplicaID
	present := w.driver != nil || w.stranded()
	if present && self != 0 && proof.RangeID == w.id && proof.Removed(self) {
		w.remove(proof)
	}
}

// removeUnidentified gives a stranded replica a tombstone that covers every ID that its
// range has used.
func (w *worker) removeUnidentified(current *rangedesc.Descriptor) {
	if w.stranded() && w.log.record.Self.ReplicaID < current.NextReplicaID {
		w.log.record.Self = rangedesc.Replica{StoreID: w.host.config.Store, ReplicaID: current.NextReplicaID - 1}
		w.remove(current)
	}
}

// remove deletes a replica that has left its range, even one that has halted or is stranded.
// The tombstone is durable first, so that a restart finishes the deletion. proof may be nil
// only if there is a driver.
func (w *worker) remove(proof *rangedesc.Descriptor) {
	if w.driver != nil {
		w.driver.Drain() // A leader that has handed over is waiting to hear of its successor.
	} else if w.dataDesc == nil {
		w.dataDesc = proof // The data may have outlived its record. A Host's spans never change.
	}
	w.stopDriver(errors.New("the replica was removed"), proof)
	w.halted.Store(nil)
	w.log.replace(record.Log{Self: w.log.record.Self, Removed: true})
	err := w.log.flush()
	if err == nil {
		err = w.deleteData()
	}
	if err != nil {
		w.giveUp(err)
	}
}

// deleteData deletes the range's data, if the storage may have any.
func (w *worker) deleteData() error {
	if w.dataDesc == nil {
		return nil
	}
	if err := w.host.config.Storage.Delete(*w.dataDesc); err != nil {
		return errors.Wrap(err, "deleting the removed replica")
	}
	w.dataDesc = nil
	return nil
}
