package route

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// Scatter spreads the ranges that overlap span over the live stores.
func (r *Router) Scatter(ctx context.Context, span rangedesc.Span, o scatter.Options) (scatter.Report, error) {
	if err := o.Validate(); err != nil {
		return scatter.Report{}, err
	}
	// A range with no leader gets its own error in the report.
	reports, listErr := r.list(ctx, span, &wire.Admin{Manual: true}) // That tells balancing to give way.
	if listErr != nil && (!errors.Is(listErr, base.ErrUnavailable) || len(reports) == 0) {
		return scatter.Report{}, listErr
	}
	ranges, plan, err := r.spread(ctx, reports, o)
	if err != nil {
		return scatter.Report{}, err
	}
	o.SnapshotRate = learner.LowerRate(o.SnapshotRate, r.directory.SnapshotRate())
	seen := newTiling()
	for i := range reports {
		seen.add(&reports[i])
	}
	report, err := scatter.Run(ctx, Mover{Router: r, Reason: "scatter", Manual: true}, ranges, plan, o)
	if _, gaps := seen.within(span); len(gaps) > 0 {
		err = errs.Join(err, listErr) // No replica answered there, so the report cannot name the ranges.
	}
	return report, err
}

// spread returns the ranges of reports, and the planner that scatters them.
func (r *Router) spread(ctx context.Context, reports []wire.Report, o scatter.Options) ([]scatter.Range, scatter.Planner, error) {
	view, _, err := r.View(ctx)
	if err != nil {
		return nil, nil, err
	}
	describe := func(r scatter.Range) placement.Range {
		subject := view.Range(r)
		subject.Pinned = o.MaxBytes > 0 && r.Bytes > o.MaxBytes
		return subject
	}
	ranges := make([]scatter.Range, len(reports))
	planned := make([]placement.Range, len(reports))
	for i := range reports {
		ranges[i] = RangeOf(reports[i])
		planned[i] = describe(ranges[i])
	}
	spread := placement.NewSpread(planned, view.Stores, o.KeepLeaders)
	return ranges, func(r scatter.Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
		return spread.Plan(describe(r), avoid)
	}, nil
}
