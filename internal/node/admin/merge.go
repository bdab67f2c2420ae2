package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// The steps of a merge. The left range's log alone decides it, and the right
// range never thaws on a timer. Loosening any step's conditions loses data or
// leaves a range stuck.
const (
	stepCollocate = "collocate" // Right moves onto left's stores.
	stepBegin     = "begin"     // Left records the merge and right's generation, which locks left.
	stepFreeze    = "freeze"    // Right stops serving, if its generation is still that.
	stepAwait     = "await"     // Every replica of both has synced its side.
	stepCommit    = "commit"    // Left takes right in. Or else:
	stepAbort     = "abort"     // Left gives the merge up,
	stepThaw      = "thaw"      // right moves to its next generation,
	stepClear     = "clear"     // and left forgets the merge.
)

// freezeTimeout bounds the steps from the freeze to the decision.
const freezeTimeout = 5 * time.Second

// merge has the owner's range take in its right neighbour.
func (o *Operator) merge(ctx context.Context, owner *replica.Owner, args *wire.Admin, opts learner.Options) error {
	left := owner.Status().Desc
	switch {
	case args.Resent && left.RangeID != args.Range:
		return errForgotten(errors.Newf("the key was in %v and is now in %v", args.Range, left.RangeID))
	case len(left.Span.End) == 0:
		_, err := left.Merge(rangedesc.Descriptor{})
		return err
	}
	for _, r := range left.Replicas {
		if s, _ := owner.Group().Store(r.StoreID); !s.Live {
			return errors.Newf("%w: a merge needs every replica, and %v is not live", base.ErrUnavailable, r.StoreID)
		}
	}

	ailments, err := owner.AwaitFit(ctx, func(fit func(rangedesc.Replica) bool) bool { return allOf(left, fit) })
	if ailments != nil {
		return errUnfit(left, ailments)
	}
	if err != nil {
		return err
	}

	owner.Step(ctx, stepCollocate)
	var right wire.Report
	err = owner.While(ctx, func(ctx context.Context) (err error) {
		right, err = o.collocate(ctx, left, args, opts)
		return err
	})
	if err != nil {
		return err
	}

	// One that is only behind may catch up while the range is frozen.
	unfit := slices.DeleteFunc(right.Ailing(), func(a replica.Ailment) bool { return a.Health != replica.Unfit })
	if !allOf(right.Desc, unfit.Fit) {
		return errUnfit(right.Desc, unfit)
	}

	owner.Step(ctx, stepBegin)
	begin := replica.Txn{Kind: replica.BeginMerge, Generation: left.Generation, Next: right.Desc, MergeID: replica.NewOpID(), Manual: args.Manual}
	if err := owner.Commit(ctx, begin); err != nil {
		return err
	}
	aborted, err := o.resume(ctx, owner, opts.RollbackTimeout)
	switch st := owner.Status(); {
	case st.HasDecided(owner.ID()):
		return nil
	case aborted == nil:
		return errs.Errorf("%w: the merge has begun, and the range's leader will end it: %v", base.ErrAmbiguous, err)
	case err != nil:
		return errs.Errorf("the merge was aborted: %w; the thaw falls to the range's leader: %v", aborted, err)
	default:
		return errors.Wrap(aborted, "the merge was aborted")
	}
}

func allOf(desc rangedesc.Descriptor, fit func(rangedesc.Replica) bool) bool {
	return !slices.ContainsFunc(desc.Replicas, func(r rangedesc.Replica) bool { return !fit(r) })
}

// errUnfit refuses a merge that would only freeze its right range until it was aborted.
func errUnfit(desc rangedesc.Descriptor, ailments replica.Ailments) error {
	return errs.Errorf("%w: a merge needs every replica, and in %v %v", base.ErrUnavailable, desc.RangeID, ailments)
}

// collocate moves the right neighbour onto left's stores. Even if it is there,
// this queues to own it, so the descriptor that comes back has no change under way.
func (o *Operator) collocate(ctx context.Context, left rangedesc.Descriptor, args *wire.Admin, opts learner.Options) (wire.Report, error) {
	right, err := o.Router.Lookup(ctx, left.Span.End)
	if err != nil {
		return wire.Report{}, err
	}
	opts.Op = replica.Op{Reason: args.Reason, Details: fmt.Sprintf("to merge into %v", left.RangeID), Yield: args.Yield}
	report, err := o.Router.Operate(ctx, wire.KindRelocate, left.Span.End, wire.Admin{Placement: left.Placement(right.Leader), Manual: args.Manual}, opts)
	switch {
	case errors.Is(err, base.ErrAmbiguous): // Whatever became of that, nothing has merged.
		return report, errs.Errorf("%w: %v", base.ErrUnavailable, err)
	case err == nil && report.Manual && !args.Manual:
		return report, errors.Newf("%w: the start of %v was split by hand", base.ErrInvalidChange, report.Desc.RangeID)
	default:
		return report, err
	}
}

var errAbortedEarlier = errors.Newf("%w: an earlier leader gave it up", base.ErrBusy)

// resume ends the merge in the owner's record, if there is one, from wherever it
// has got to. If the merge is aborted it returns why, and if the record is still
// there it returns an error. Once the freeze is over, it goes on for up to grace
// whatever becomes of ctx.
func (o *Operator) resume(ctx context.Context, owner *replica.Owner, grace time.Duration) (aborted, err error) {
	m := owner.Status().Merge
	if m == nil {
		return nil, nil
	}
	aborted = errAbortedEarlier
	if !m.Aborted {
		aborted = owner.While(ctx, func(ctx context.Context) error { return o.freeze(ctx, owner, m) })
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	end := func(step string, kind replica.Kind) error {
		owner.Step(ctx, step)
		return owner.Commit(ctx, replica.Txn{Kind: kind, Op: m.Op, MergeID: m.ID, Decides: kind == replica.CommitMerge})
	}
	if aborted == nil {
		return nil, end(stepCommit, replica.CommitMerge)
	}
	owner.Fail(aborted)
	if !m.Aborted {
		if err := end(stepAbort, replica.AbortMerge); err != nil {
			return nil, err
		}
	}
	owner.Step(ctx, stepThaw)
	if err := o.tellRight(ctx, owner, m, replica.Thaw); err != nil {
		return aborted, errors.Wrapf(err, "thawing %v", m.Right.RangeID)
	}
	return aborted, end(stepClear, replica.ClearMerge)
}

// freeze returns nil once every replica of both ranges has synced its side.
func (o *Operator) freeze(parent context.Context, owner *replica.Owner, m *replica.Merge) error {
	ctx, cancel := context.WithTimeout(parent, freezeTimeout)
	defer cancel()
	owner.Step(ctx, stepFreeze)
	err := o.tellRight(ctx, owner, m, replica.Freeze)
	if err == nil {
		owner.Step(ctx, stepAwait)
		err = o.awaitAll(ctx, m.ID, owner.Status().Desc, m.Right)
	}
	switch {
	case err != nil && parent.Err() != nil:
		return parent.Err()
	case err == nil || errors.IsAny(err, base.ErrDescriptorChanged, base.ErrBusy, base.ErrInvalidChange):
		return err
	default:
		return errs.Errorf("%w: %v", base.ErrUnavailable, err)
	}
}

func (o *Operator) awaitAll(ctx context.Context, id replica.OpID, sides ...rangedesc.Descriptor) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, desc := range sides {
		for _, r := range desc.Replicas {
			g.Go(func() error {
				req := wire.Request{Kind: wire.KindAwaitMerge, Span: desc.Span, Admin: &wire.Admin{Op: uint64(id), Range: desc.RangeID}}
				if _, err := o.Router.Replica(ctx, r, req); err != nil {
					return errors.Wrapf(err, "the replica of %v on %v did not follow within %v", desc.RangeID, r.StoreID, freezeTimeout)
				}
				return nil
			})
		}
	}
	return g.Wait()
}

// tellRight has the right range commit a freeze or a thaw.
func (o *Operator) tellRight(ctx context.Context, owner *replica.Owner, m *replica.Merge, kind replica.Kind) error {
	txn := replica.Txn{
		Kind: kind, Op: m.Op, MergeID: m.ID, Generation: m.Right.Generation, Manual: m.Manual,
		Reason: "merge", Details: fmt.Sprintf("into %v", owner.Status().Desc.RangeID), Failure: owner.Failure(),
	}
	_, err := o.Router.Request(ctx, &wire.Request{Kind: wire.KindTxn, Span: m.Right.Span, Payload: wire.Encode(&txn), Admin: &wire.Admin{Range: m.Right.RangeID}})
	return err
}

// Txn commits a freeze or a thaw that the left range of a merge has sent. If it
// comes late, the key may belong to another range by now.
func Txn(ctx context.Context, r *replica.Replica, req *wire.Request) error {
	var txn replica.Txn
	if err := wire.DecodeWhole(&txn, req.Payload); err != nil {
		return errs.Errorf("%w: %v", base.ErrInvalidRequest, err)
	}
	switch desc := r.Status().Desc; {
	case desc.RangeID == req.Admin.Range:
		return r.Commit(ctx, txn)
	case desc.Generation <= txn.Generation: // It has yet to apply the split that made the right range.
		return r.Status().NotLeader()
	case txn.Kind == replica.Thaw:
		return nil
	default:
		return errors.Newf("%w: %v has been merged away", base.ErrInvalidChange, req.Admin.Range)
	}
}
