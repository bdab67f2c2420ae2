// Package learner changes a range's replicas, all or nothing, in seven steps:
//
//	check      the change is legal, and keeps a live quorum all the way
//	add        each new store joins as a learner
//	fill       the learners get snapshots, in parallel, and catch up
//	swap       one joint configuration decides the whole change
//	hand over  a leader that is being demoted passes its leadership on
//	leave      the joint configuration ends, and demoted voters are learners
//	remove     the learners go
//
// The last three follow from the descriptor alone. So the same code rolls back
// a change that failed before its swap, completes one that got past it, and
// clears what an earlier owner or leader left behind.
//
// Every function returns within Options.ChangeTimeout + Options.RollbackTimeout,
// whatever its context.
package learner

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// The steps, as replica.Op.OnStep and replica.Activity name them.
const (
	StepCheck    = "check"
	StepAdd      = "add"
	StepFill     = "fill"
	StepSwap     = "swap"
	StepHandOver = "hand-over"
	StepLeave    = "leave"
	StepRemove   = "remove"
)

// DefaultRollbackTimeout is the default of Options.RollbackTimeout.
const DefaultRollbackTimeout = 10 * time.Second

// Options describe and bound one operation. The zero value is safe.
type Options struct {
	replica.Op
	// ChangeTimeout covers the wait for the range and the steps up to the swap.
	// Its default follows from Bytes, Copies and SnapshotRate: see Timeout.
	ChangeTimeout time.Duration
	// RollbackTimeout covers what follows, backward or forward. It starts
	// afresh, and cancelling the caller's context does not end it.
	RollbackTimeout time.Duration
	Bytes           int64 // The range's size, if it is known.
	// Copies is how many new replicas the operation fills. Change and Relocate count them.
	Copies int
	// SnapshotRate is the lowest limit on snapshots, in bytes a second, of any store
	// that takes part. Zero is none.
	SnapshotRate int64
	Urgent       bool // Its snapshots go before others, as a repair's should.
	// Precondition, if set, is asked once the operation owns the range, which may
	// have changed while it queued. An error ends the operation.
	Precondition func(*replica.Status) error
}

// WithDefaults returns o with both timeouts and the ID set.
func (o Options) WithDefaults() Options {
	o.ChangeTimeout = o.Timeout()
	if o.RollbackTimeout <= 0 {
		o.RollbackTimeout = DefaultRollbackTimeout
	}
	if o.ID == 0 {
		o.ID = replica.NewOpID()
	}
	if o.Reason == "" {
		o.Reason = "change"
	}
	return o
}

// Change makes changes to the range that r leads, as one, if its descriptor is
// still expected. It returns the descriptor that results.
//
// After an error the range has its old voters, unless the error is
// replica.ErrAmbiguous. To learn the outcome then, call Change on the leader
// again with the same Options.ID: a change that took effect is not repeated.
// That call settles the doubt by succeeding, or by failing with a
// replica.DescriptorChangedError, provided that the range still Remembers
// expected's generation. Any other error leaves the doubt standing.
func Change(
	ctx context.Context, r *replica.Replica, expected rangedesc.Descriptor, changes []rangedesc.Change, o Options,
) (rangedesc.Descriptor, error) {
	o.Copies = Copies(expected, changes)
	return run(ctx, r, o, func(ctx context.Context, op *operation) error {
		if err := op.expect(expected); err != nil {
			return err
		}
		err := op.decide(ctx, changes)
		ctx, cancel := op.afterwards(ctx)
		defer cancel()
		return op.conclude(ctx, err)
	})
}

// decide runs the first four steps.
func (op *operation) decide(ctx context.Context, changes []rangedesc.Change) error {
	start := op.owner.Status().Desc

	op.owner.Step(ctx, StepCheck)
	plan, err := op.check(start, changes)
	if err != nil {
		return err
	}

	if plan.Added.Generation != start.Generation {
		op.owner.Step(ctx, StepAdd)
		if err := op.owner.Reconfigure(ctx, plan.Added, false); err != nil {
			return errors.Wrap(err, "adding learners")
		}
	}

	op.owner.Step(ctx, StepFill)
	if err := op.fill(ctx, plan); err != nil {
		return err
	}

	op.owner.Step(ctx, StepSwap)
	if err := op.keepFitQuorum(ctx, start, plan.Swapped); err != nil {
		return err
	}
	if err := op.confirmQuorum(ctx, plan.Swapped); err != nil {
		return err
	}
	if err := op.owner.Reconfigure(ctx, plan.Swapped, true); err != nil {
		return errors.Wrap(err, "swapping voters")
	}
	return nil
}

// finish runs the last three steps, or those that the descriptor still needs. cause is why
// the first four failed, or nil.
func (op *operation) finish(ctx context.Context, cause error) error {
	s, err := op.owner.Settle(ctx)
	if err != nil {
		return err
	}
	desc := s.Desc
	if cause != nil && !s.HasDecided(op.ID) {
		op.owner.Fail(cause)
	}

	if self, _ := desc.ByID(s.ID); desc.Joint() && !self.Type.VotesAfter() {
		op.owner.Step(ctx, StepHandOver)
		return op.abdicate(ctx, desc)
	}

	if desc.Joint() {
		op.owner.Step(ctx, StepLeave)
		desc = desc.Leave()
		if err := op.owner.Reconfigure(ctx, desc, false); err != nil {
			return errors.Wrap(err, "leaving the joint configuration")
		}
	}

	if desc.Changing() {
		op.owner.Step(ctx, StepRemove)
		if err := op.owner.Reconfigure(ctx, desc.RemoveLearners(), false); err != nil {
			return errors.Wrap(err, "removing learners")
		}
	}
	return nil
}
