// Package admin runs operations at a range's leader: it turns a request into
// calls to package learner or into transactions, and reports on them.
package admin

import (
	"context"
	"log/slog"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// StepHook is called as each step of an operation begins, and may hold it up.
type StepHook func(ctx context.Context, store rangedesc.StoreID, id rangedesc.RangeID, step string)

// Operator runs a node's operations, each on the goroutine that asks for it. Its fields
// are set once, before the first. The range's replica.Owner keeps operations apart.
type Operator struct {
	Router   *route.Router
	SplitKey func(key []byte) []byte
	Events   base.Events
	OnStep   StepHook
	Logger   *slog.Logger
}

// Run runs the operation that req asks of r, and returns the range afterwards.
func (o *Operator) Run(ctx context.Context, r *store.Range, req *wire.Request) (wire.Report, error) {
	args := req.Admin
	t := o.trace(r, kindName(req.Kind), learner.Options{
		Op:            replica.Op{ID: replica.OpID(args.Op), Reason: args.Reason, Details: details(req), Yield: args.Yield},
		ChangeTimeout: args.ChangeTimeout, RollbackTimeout: args.RollbackTimeout, Bytes: r.TotalBytes(), Urgent: args.Urgent,
	})
	t.Precondition = func(st *replica.Status) error {
		t.before = st.Desc
		if !st.Desc.Span.Contains(req.Span.Start) {
			return st.NotLeader() // It was split while the operation queued.
		}
		// Changes and moves check for themselves.
		reshapes := req.Kind == wire.KindSplit || req.Kind == wire.KindHalve || req.Kind == wire.KindMerge
		if reshapes && args.Expected != nil && !args.Expected.Equal(st.Desc) {
			return &replica.DescriptorChangedError{Expected: *args.Expected, Actual: st.Desc}
		}
		return nil
	}
	desc, err := o.dispatch(ctx, r, req, t.Options)
	if !t.proposed && (err == nil || errors.IsAny(err, base.ErrDescriptorChanged, base.ErrInvalidChange, base.ErrUnsplittable)) {
		// Nothing went through the log, so nothing has shown that this is still the leader.
		stale := r.Barrier(ctx)
		if stale != nil && !r.Status().HasDecided(t.ID) {
			err = stale
		}
	}
	t.end(desc, err)
	report := r.Report()
	report.Desc = desc
	return report, err
}

func (o *Operator) dispatch(ctx context.Context, r *store.Range, req *wire.Request, opts learner.Options) (rangedesc.Descriptor, error) {
	args := req.Admin
	switch req.Kind {
	case wire.KindChange:
		return change(ctx, r, args, opts)
	case wire.KindRelocate:
		return learner.Relocate(ctx, r.Replica, args.Expected, args.Placement, opts)
	case wire.KindTransfer:
		if len(args.Placement.Voters) != 1 {
			return rangedesc.Descriptor{}, errors.Newf("%w: a transfer names one store", base.ErrInvalidChange)
		}
		err := learner.TransferLeader(ctx, r.Replica, args.Placement.Voters[0], opts)
		return r.Status().Desc, err
	case wire.KindMerge:
		return learner.Own(ctx, r.Replica, opts, func(ctx context.Context, owner *replica.Owner) error {
			return o.merge(ctx, owner, args, opts)
		})
	case wire.KindSplit, wire.KindHalve:
		return learner.Own(ctx, r.Replica, opts, func(ctx context.Context, owner *replica.Owner) error {
			return o.split(ctx, r, owner, req)
		})
	default:
		return rangedesc.Descriptor{}, req.Kind.Unhandled()
	}
}

func change(ctx context.Context, r *store.Range, args *wire.Admin, opts learner.Options) (rangedesc.Descriptor, error) {
	if args.Expected == nil {
		return rangedesc.Descriptor{}, errors.Newf("%w: a change needs the descriptor that it expects", base.ErrInvalidChange)
	}
	desc, err := learner.Change(ctx, r.Replica, *args.Expected, args.Changes, opts)
	if errors.Is(err, base.ErrDescriptorChanged) && args.Resent &&
		(r.ID() != args.Expected.RangeID || !r.Status().Remembers(args.Expected.Generation)) {
		err = errForgotten(err)
	}
	return desc, err
}

// errForgotten is for an operation that was sent again, when the range no longer
// knows what became of the first try. Sending it yet again would not help.
func errForgotten(cause error) error {
	err := errs.Errorf("%w: the range has changed too much since the first try to tell: %v", base.ErrAmbiguous, cause)
	return errs.Mark(err, base.ErrDescriptorChanged)
}

// CleanUp finishes what earlier owners of r left: learners, a joint
// configuration or an open merge.
func (o *Operator) CleanUp(ctx context.Context, r *store.Range) (err error) {
	t := o.trace(r, "clean-up", learner.Options{Op: replica.Op{Reason: "clean-up"}})
	t.ResumesMerge = r.Status().Merge != nil
	if t.ResumesMerge {
		_, err = learner.Own(ctx, r.Replica, t.Options, func(ctx context.Context, owner *replica.Owner) error {
			_, err := o.resume(ctx, owner, t.RollbackTimeout)
			return err
		})
	} else {
		// It does not queue, since any operation that owns the range cleans it up first.
		t.Yield = true
		err = learner.CleanUp(ctx, r.Replica, t.Options)
		if errors.Is(err, base.ErrBusy) {
			err = nil
		}
	}
	if !r.Status().Leading {
		err = nil // It is the next leader's work now.
	}
	t.end(r.Status().Desc, err)
	return err
}
