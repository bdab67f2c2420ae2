package learner

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// operation is one caller's turn as a range's owner.
type operation struct {
	Options
	r         *replica.Replica
	owner     *replica.Owner
	heir      rangedesc.StoreID // The store that should lead afterwards, if any.
	successor rangedesc.StoreID // The store that was seen to take the leadership.
}

// run owns the range for body, under the change's deadline, once what earlier
// owners left is cleared. It skips body if the operation has already taken effect.
func run(
	ctx context.Context, r *replica.Replica, o Options, body func(context.Context, *operation) error,
) (rangedesc.Descriptor, error) {
	op := &operation{Options: o.WithDefaults(), r: r}
	ctx, cancel := context.WithTimeout(ctx, op.ChangeTimeout)
	defer cancel()
	var err error
	if op.owner, err = r.Acquire(ctx, op.Op); err != nil {
		return rangedesc.Descriptor{}, err
	}
	defer op.owner.Release()
	defer context.AfterFunc(op.owner.Cancelled(), cancel)()

	err = op.perform(ctx, body)
	switch {
	case err == nil:
		return r.Status().Desc.Clone(), nil
	case op.owner.Cancelled().Err() != nil && !errors.Is(err, replica.ErrAmbiguous):
		// Only quoted, since some of its classes would have the caller try again.
		return rangedesc.Descriptor{}, errs.Errorf("%w (%v)", replica.ErrCancelled, err)
	default:
		return rangedesc.Descriptor{}, err
	}
}

// perform is run, once the operation owns the range.
func (op *operation) perform(ctx context.Context, body func(context.Context, *operation) error) error {
	err := op.finish(ctx, nil)
	s := op.r.Status()
	switch decided := s.HasDecided(op.ID); {
	case err != nil && decided:
		err = op.follow(ctx, s.Desc.Generation)
	case err != nil && s.InDoubt == op.ID:
		err = errs.Errorf("%w: %v", replica.ErrAmbiguous, err)
	case err != nil:
		err = errors.Wrap(interrupted(err), "finishing an earlier change")
	case !decided:
		if op.Precondition != nil {
			err = op.Precondition(s)
		}
		if err == nil {
			err = body(ctx, op)
		}
	}
	return err
}

func (op *operation) expect(expected rangedesc.Descriptor) error {
	if actual := op.owner.Status().Desc; !actual.Equal(expected) {
		return &replica.DescriptorChangedError{Expected: expected.Clone(), Actual: actual.Clone()}
	}
	return nil
}

// Own runs work as the owner of the range that r leads, once the range has no
// learner and no joint configuration. It is how other operations, such as a
// split, take their turn. It returns the descriptor that work leaves.
func Own(
	ctx context.Context, r *replica.Replica, o Options, work func(context.Context, *replica.Owner) error,
) (rangedesc.Descriptor, error) {
	return run(ctx, r, o, func(ctx context.Context, op *operation) error { return work(ctx, op.owner) })
}

// CleanUp clears the learners and the joint configuration that an earlier owner
// left behind. A host calls it whenever Replica.Abandoned is true.
func CleanUp(ctx context.Context, r *replica.Replica, o Options) error {
	if o.Reason == "" {
		o.Reason = "clean-up"
	}
	_, err := run(ctx, r, o, func(context.Context, *operation) error { return nil })
	if base.Bounced(err) && !r.Status().Leading {
		return nil // It is the next leader's work now.
	}
	return err
}

// Relocate moves the range that r leads to a placement, in one change, and has
// the first voter lead. If expected is not nil and a replica has to move, the
// descriptor must be that.
//
// The leadership moves last, so unlike Change it can fail with the replicas in
// place: with replica.ErrNotLeader if another store leads, or with any error of
// TransferLeader. Calling it again on the leader completes it.
func Relocate(
	ctx context.Context, r *replica.Replica, expected *rangedesc.Descriptor, to rangedesc.Placement, o Options,
) (rangedesc.Descriptor, error) {
	if err := to.Validate(); err != nil {
		return rangedesc.Descriptor{}, err
	}
	o.ID = 0 // A placement can be asked for twice, so there is nothing to look up.
	now := r.Status().Desc
	o.Copies = Copies(now, now.ChangesTo(to))
	return run(ctx, r, o, func(ctx context.Context, op *operation) error {
		op.heir = to.Voters[0]
		changes := op.owner.Status().Desc.ChangesTo(to)
		if len(changes) == 0 {
			return op.transfer(ctx, op.heir)
		}
		if expected != nil {
			if err := op.expect(*expected); err != nil {
				return err
			}
		}
		if s, known := op.owner.Group().Store(op.heir); known && !s.Live {
			return notLive(op.heir)
		}
		err := op.decide(ctx, changes)
		ctx, cancel := op.afterwards(ctx)
		defer cancel()
		if err := op.conclude(ctx, err); err != nil {
			return err
		}
		if op.successor == op.heir {
			return nil // This replica may be gone by now, and know of no leader.
		}
		if err := op.transfer(ctx, op.heir); err != nil {
			return errors.Wrap(err, "the replicas have moved, but not the leadership")
		}
		return nil
	})
}

// TransferLeader has the voter on a store lead the range that r leads. It
// returns nil only once that replica is known to lead.
func TransferLeader(ctx context.Context, r *replica.Replica, to rangedesc.StoreID, o Options) error {
	_, err := run(ctx, r, o, func(ctx context.Context, op *operation) error { return op.transfer(ctx, to) })
	return err
}

// afterwards returns the context for what must follow the first four steps,
// however they ended.
func (op *operation) afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), op.RollbackTimeout)
}
