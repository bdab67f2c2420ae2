package learner

import (
	"context"
	"slices"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// gaining returns the replicas that the change fills or promotes.
func gaining(plan rangedesc.Plan) []rangedesc.Replica {
	return slices.DeleteFunc(slices.Clone(plan.Added.Replicas), func(r rangedesc.Replica) bool {
		after, _ := plan.Swapped.ByID(r.ReplicaID)
		return r.Type != rangedesc.Learner && after.Type != rangedesc.VoterIncoming
	})
}

// fill brings each replica that gains a role up to date. It returns only when
// every snapshot has stopped, so a rollback never meets one in flight.
func (op *operation) fill(ctx context.Context, plan rangedesc.Plan) error {
	return op.owner.While(ctx, func(parent context.Context) error {
		g, ctx := errgroup.WithContext(parent)
		for _, r := range gaining(plan) {
			g.Go(func() error {
				var err error
				if r.Type == rangedesc.Learner {
					err = op.owner.Group().SendSnapshot(ctx, r, op.Urgent)
				}
				if err == nil {
					err = op.catchUp(ctx, r)
				}
				return fillError(parent, r, err)
			})
		}
		return g.Wait()
	})
}

func fillError(ctx context.Context, r rangedesc.Replica, err error) error {
	switch {
	case err == nil || base.Bounced(err):
		return err
	case errors.Is(ctx.Err(), context.Canceled):
		return errors.Wrapf(ctx.Err(), "filling %v", r.StoreID)
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		err = errs.Handled(err) // The recipient's troubles are not the caller's classes.
	}
	return errs.Classify(replica.ErrSnapshotFailed, &StoreError{Store: r.StoreID, Err: err})
}

// catchUp waits until r holds all that was committed when the wait began. If
// that was a long way, more has come meanwhile, so it waits for that once too.
func (op *operation) catchUp(ctx context.Context, r rangedesc.Replica) error {
	const near = 64 // Entries.
	var goal uint64
	return op.owner.AwaitProgress(ctx, false, func(first, now replica.Progress) bool {
		match := now.Followers[r.ReplicaID].Match
		if goal == 0 && match >= first.Commit {
			goal = max(first.Commit, now.Commit-min(now.Commit, near), 1)
		}
		return goal != 0 && match >= goal
	})
}
