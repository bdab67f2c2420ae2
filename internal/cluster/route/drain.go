package route

import (
	"context"
	"slices"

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
		return errors.Wrapf(err, "%v is not empty, and goes on draining until it is undrained", id)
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
		return base.UnknownStore(id)
	case member.Retired:
		return nil
	}
	if err := r.checkEmpty(ctx, id); err != nil {
		return err
	}
	sealed, err := r.Record(ctx, &wire.RecordChange{Seal: id})
	if err == nil {
		err = r.awaitRecord(ctx, sealed.Version)
	}
	if err == nil {
		err = r.checkEmpty(ctx, id) // A move may have got in before the seal.
	}
	if err != nil {
		_, unsealErr := r.Record(context.WithoutCancel(ctx), &wire.RecordChange{Drain: id})
		return errs.Wrapf(errs.Join(err, errs.Handled(unsealErr)), "%v is not retired, and is left draining", id)
	}
	_, err = r.Record(ctx, &wire.RecordChange{Retire: id})
	return err
}

// awaitRecord returns once every node that answers has heard of a version of the cluster record. It
// passes over one that reaches no peer, which can neither hear nor move a replica to another node.
func (r *Router) awaitRecord(ctx context.Context, version uint64) error {
	ctx, cancel := bound(ctx)
	defer cancel()
	for range listBackoff().Attempts(ctx) {
		late := false
		r.AskAll(ctx, wire.Request{Kind: wire.KindDirectory}, func(resp wire.Response) bool {
			if d := resp.Directory; d != nil && len(d.Nodes) > 0 && d.Record.Version < version {
				peers := d.Nodes[1:] // The sender comes first.
				late = late || slices.ContainsFunc(peers, func(peer wire.NodeInfo) bool { return peer.Live })
			}
			return late
		})
		if !late && ctx.Err() == nil {
			return nil
		}
	}
	return giveUp(ctx.Err(), errors.New("a node has yet to hear of it"), nil)
}

// checkEmpty fails if a range has a replica on a store, or may have.
func (r *Router) checkEmpty(ctx context.Context, id rangedesc.StoreID) error {
	held := 0
	_, err := r.findBacklog(ctx, goal{store: id, check: func(_ *cluster.View, report wire.Report, _ *backlog) {
		if _, there := report.Desc.OnStore(id); there {
			held++
		}
	}}, true)
	switch {
	case held > 0:
		return errors.Newf("%w: %v is not empty, with replicas of %d of the ranges: drain it first", base.ErrInvalidChange, id, held)
	case errors.Is(err, base.ErrUnavailable) && ctx.Err() == nil:
		return errs.Errorf("%w: %v is down, and may not be empty (%v)", base.ErrUnsafeChange, id, err)
	default:
		return err
	}
}
