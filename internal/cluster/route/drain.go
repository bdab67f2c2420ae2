package route

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Drain marks a store as draining, and returns once no range has a replica there.
func (r *Router) Drain(ctx context.Context, id rangedesc.StoreID, progress func(done, total int)) error {
	g := drained(id)
	if progress != nil {
		// Moves start with the mark, so count first. A poll that fails counts nothing.
		b, _ := r.findBacklog(ctx, g, false)
		g.progress = countdown(len(b.reasons), progress)
	}
	if _, err := r.Record(ctx, &wire.RecordChange{Drain: id}); err != nil {
		return err
	}
	if err := r.await(ctx, g); err != nil {
		return errors.Wrapf(err, "%v is not empty, and goes on draining until Undrain", id)
	}
	return nil
}

// drained is the goal that no range has a replica on a store.
func drained(id rangedesc.StoreID) goal {
	check := func(view *cluster.View, report wire.Report, b *backlog) {
		if _, there := report.Desc.OnStore(id); !there {
			return
		}
		if !view.Store(id).Draining {
			b.add(report, "the store has been undrained", true)
			return
		}
		verdict := view.Upkeep(view.Range(RangeOf(report)), report.Unmanaged, nil)
		if verdict.Unmet != "" && len(verdict.To.Voters) == 0 && !report.Desc.Changing() {
			b.add(report, "it has nowhere to go: "+verdict.Unmet, true)
		} else {
			b.add(report, "it has yet to move", false)
		}
	}
	return goal{check: check, stuckTimeout: cluster.LiveFor, store: id}
}

// Retire bars an empty store for good.
func (r *Router) Retire(ctx context.Context, id rangedesc.StoreID) error {
	if err := r.RequireProtocol2(ctx, "Retire"); err != nil {
		return err
	}
	record, err := r.Record(ctx, nil)
	if err != nil {
		return err
	}
	switch member, known := record.Member(id); {
	case !known:
		return errUnknownStore(id)
	case member.Retired:
		return nil
	}
	if err := r.checkEmpty(ctx, id); err != nil {
		return err
	}
	// Until it is draining, balancing may give it a replica at any moment.
	if err := r.Drain(ctx, id, nil); err != nil {
		return err
	}
	_, err = r.Record(ctx, &wire.RecordChange{Retire: id})
	return err
}

func errUnknownStore(id rangedesc.StoreID) error {
	return errors.Newf("%w: unknown store %v", base.ErrInvalidChange, id)
}

// checkEmpty fails if a range has a replica on a store, or may have.
func (r *Router) checkEmpty(ctx context.Context, id rangedesc.StoreID) error {
	held := 0
	b, err := r.findBacklog(ctx, goal{store: id, check: func(_ *cluster.View, report wire.Report, _ *backlog) {
		if _, there := report.Desc.OnStore(id); there {
			held++
		}
	}}, false)
	switch {
	case err != nil:
		return err
	case held > 0:
		return errors.Newf("%w: %v is not empty, with replicas of %d of the ranges: drain it first", base.ErrInvalidChange, id, held)
	case len(b.reasons) > 0:
		return errs.Errorf("%w: %v may not be empty, since %v", base.ErrUnsafeChange, id, b)
	default:
		return nil
	}
}
