package raftgroup

import (
	"context"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// Bootstrap makes this store's replica of a new range. Call it with the same arguments on
// each store of the placement, whose order gives the replica IDs. The range starts with what
// data the storage has for it, which must be the same on all of them, and is usually none.
// Its ID must never have been used, and its span should overlap no other range's.
//
// It does nothing if the store has had a replica of the range, so it is safe to call at
// each start. A store that has lost its disk must not call it again, since that would revive a
// voter without its vote and its log: give it a new store ID.
//
// A lone voter leads when it returns. Others elect a leader within about two seconds, or
// sooner after Campaign.
func (h *Host) Bootstrap(ctx context.Context, id rangedesc.RangeID, span rangedesc.Span, at rangedesc.Placement) error {
	desc, invalid := h.firstDescriptor(id, span, at)
	w, err := h.ensureWorker(id)
	if err != nil {
		return err
	}
	return w.do(ctx, func() error {
		switch {
		case w.replica() != nil || w.log.record.Removed || w.stranded():
			return w.whyHalted() // The placement no longer matters, and its stores may have gone.
		case invalid != nil:
			return invalid
		default:
			return w.bootstrap(desc)
		}
	})
}

func (h *Host) firstDescriptor(id rangedesc.RangeID, span rangedesc.Span, at rangedesc.Placement) (rangedesc.Descriptor, error) {
	var replicas []rangedesc.Replica
	for i, id := range slices.Concat(at.Voters, at.NonVoters) {
		store, exists := h.config.Transport.Store(id)
		if !exists {
			return rangedesc.Descriptor{}, base.UnknownStore(id)
		}
		r := rangedesc.Replica{NodeID: store.Node, StoreID: id}
		if i >= len(at.Voters) {
			r.Type = rangedesc.NonVoter
		}
		replicas = append(replicas, r)
	}
	desc := numbered(id, span, replicas)
	if _, placed := desc.OnStore(h.config.Store); !placed {
		return desc, errors.Newf("%w: %v is not among %v", replica.ErrInvalidChange, h.config.Store, at)
	}
	return desc, desc.Validate()
}

// numbered returns a range's first descriptor, whose replicas it gives the IDs from one on.
func numbered(id rangedesc.RangeID, span rangedesc.Span, replicas []rangedesc.Replica) rangedesc.Descriptor {
	desc := rangedesc.Descriptor{RangeID: id, Span: span.Clone(), Replicas: replicas, NextReplicaID: 1, Generation: 1}
	for i := range replicas {
		replicas[i].ReplicaID = desc.NextReplicaID
		desc.NextReplicaID++
	}
	return desc
}

// bootstrap keeps the vote of a replica that a quicker peer has already introduced.
func (w *worker) bootstrap(desc rangedesc.Descriptor) error {
	self, _ := desc.OnStore(w.host.config.Store)
	if w.log.record.Self.ReplicaID == 0 {
		w.introduce(self, nil)
	}
	if w.runs(self) {
		// The log starts after an entry that nobody has, so a later replica needs a snapshot.
		data := record.Data{State: replica.State{Desc: desc}, Last: record.EntryID{Index: 1, Term: 1}}
		err := w.install(data, func() error { return syncRecord(w.host.config.Storage, &data) })
		if err != nil {
			w.driver.Halt(err)
			return w.driver.Stopped()
		}
		w.initialise(data)
		w.settle()
	}
	return w.whyHalted()
}

// Campaign has the store's replica of a range stand for election, and does not wait for
// the outcome. Followers that have lately heard from a leader refuse it: to move a
// leadership, use learner.TransferLeader.
func (h *Host) Campaign(ctx context.Context, id rangedesc.RangeID) error {
	return h.withDriver(ctx, id, func(w *worker) error {
		w.driver.Campaign()
		return nil
	})
}

// ForgetLeader frees the store's replica of a range to vote for another leader at once.
// It is safe at any time, and saves an election timeout if the leader is known to be dead.
func (h *Host) ForgetLeader(ctx context.Context, id rangedesc.RangeID) error {
	return h.withDriver(ctx, id, func(w *worker) error {
		w.driver.forgetLeader()
		return nil
	})
}

// TruncateLog drops every entry of a range that this store has applied, whatever the
// Retention. A replica that lacks one of them may then need a snapshot. It fails with
// replica.ErrBusy during a change or a snapshot.
func (h *Host) TruncateLog(ctx context.Context, id rangedesc.RangeID) error {
	return h.withDriver(ctx, id, func(w *worker) error {
		if w.driver.Pins() > 0 || w.driver.State().Desc.Changing() {
			return errors.Newf("%w: a replica of %v that is being filled needs the log", replica.ErrBusy, id)
		}
		w.log.Truncate(w.driver.Applied().Last.Index)
		return nil
	})
}

// withDriver runs work on a range's goroutine, if its replica is running, and waits for
// the writes that follow.
func (h *Host) withDriver(ctx context.Context, id rangedesc.RangeID, work func(*worker) error) error {
	w, err := h.worker(id)
	if err != nil {
		return err
	}
	return w.do(ctx, func() error {
		if !w.running() {
			return w.notLeader()
		}
		if err := work(w); err != nil {
			return err
		}
		w.settle()
		return w.whyHalted()
	})
}
