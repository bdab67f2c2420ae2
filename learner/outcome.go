package learner

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica"
)

// conclude finishes the change, in whichever direction the log has decided, and
// turns cause, which is why decide stopped, into the caller's answer.
func (op *operation) conclude(ctx context.Context, cause error) error {
	if errors.Is(cause, replica.ErrInvalidChange) {
		return cause
	}
	err := op.finish(ctx, cause)
	s := op.owner.Status()
	if decided := cause == nil || s.HasDecided(op.ID); decided && err == nil {
		return nil
	} else if decided {
		return op.follow(ctx, s.Desc.Generation)
	}
	if s.InDoubt == op.ID {
		return errs.Classify(replica.ErrAmbiguous, cause)
	}
	cause = interrupted(cause)
	if err != nil && (s.Leading || !base.Bounced(cause)) {
		// Only quoted: the caller acts on the class of the cause.
		return errs.Errorf("%w; the rollback failed too, and falls to the range's leader: %v", cause, err)
	}
	return cause
}

// interrupted restates an error about an entry that has not altered the voters
// and never will, so that it does not call the outcome unknown.
func interrupted(err error) error {
	if !errors.Is(err, replica.ErrAmbiguous) {
		return err
	}
	for _, class := range []error{context.DeadlineExceeded, context.Canceled} {
		if errors.Is(err, class) {
			return errs.Mark(errs.Handled(err), class)
		}
	}
	return errs.Mark(errs.Handled(err), replica.ErrNotLeader)
}

// follow waits for another leader to finish a change that has been decided.
func (op *operation) follow(ctx context.Context, seen int64) error {
	op.owner.Release()
	// At most a leave and a removal are left, so anything later is not ours.
	_, err := op.r.Await(ctx, func(s *replica.Status) bool { return !s.Desc.Changing() || s.Desc.Generation >= seen+2 })
	if err != nil {
		return errs.Errorf("%w: the change is decided, but was not seen to end; the range's leader will finish it: %v", replica.ErrAmbiguous, err)
	}
	return nil
}
