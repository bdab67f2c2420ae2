package route

import (
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// Plan is rangekit.Plan.
type Plan struct {
	Moves       []Move
	Unplaceable []Unplaceable
	Splits      int
}

// Move is rangekit.Move.
type Move struct {
	Range scatter.Range
	To    rangedesc.Placement
	Bytes int64
}

// Unplaceable is rangekit.Unplaceable.
type Unplaceable struct {
	Range scatter.Range
	Why   string
}

func (p *Plan) add(r scatter.Range, verdict placement.Verdict) {
	if to := verdict.To; len(to.Voters) > 0 && !r.At(to) {
		p.Moves = append(p.Moves, Move{Range: r, To: to, Bytes: int64(copiesTo(r.Desc, to)) * (r.Bytes + r.ResultBytes)})
	}
	if verdict.Unmet != "" {
		p.Unplaceable = append(p.Unplaceable, Unplaceable{Range: r, Why: verdict.Unmet})
	}
}

// follow adds what upkeep would do about r, and has view count that as done.
func (p *Plan) follow(view *cluster.View, r scatter.Range, manual bool) {
	verdict := view.Upkeep(view.Range(r), manual, nil)
	p.add(r, verdict)
	if len(verdict.To.Voters) > 0 {
		view.Assume(view.Footprint(r.Bytes, wire.Load{}), r.Desc.Placement(r.Leader), verdict.To)
	}
}

// known returns every range in span that answers or is remembered. It wakes none.
func (r *Router) known(ctx context.Context, span rangedesc.Span) ([]wire.Report, error) {
	survey, err := r.Survey(ctx, span)
	if err != nil {
		return nil, err
	}
	reports, unknown := r.Recall(ctx, survey, span)
	if len(unknown) > 0 {
		return nil, errs.Errorf("%w: no replica of %v answers", base.ErrUnavailable, unknown[0])
	}
	return reports, nil
}

// PlanScatter returns what Scatter would do.
func (r *Router) PlanScatter(ctx context.Context, span rangedesc.Span, o scatter.Options) (plan Plan, _ error) {
	if err := o.Validate(); err != nil {
		return plan, err
	}
	reports, err := r.known(ctx, span)
	if err != nil {
		return plan, err
	}
	ranges, planner, err := r.spread(ctx, reports, o)
	if err != nil {
		return plan, err
	}
	for _, now := range ranges {
		var verdict placement.Verdict
		if now.Leader == 0 {
			verdict.Unmet = "it has no leader"
		} else if verdict.To, err = planner(now, nil); err != nil {
			verdict.Unmet = err.Error()
		}
		plan.add(now, verdict)
	}
	return plan, nil
}

// suppose returns all the ranges, and the view that upkeep would have if edit changed the policy or the stores.
func (r *Router) suppose(ctx context.Context, edit func(*wire.Policy, []cluster.Store) error) (*cluster.View, []wire.Report, error) {
	stores, err := r.Stores(ctx)
	if err != nil {
		return nil, nil, err
	}
	record := r.directory.Record()
	if err := edit(&record.Policy, stores); err != nil {
		return nil, nil, err
	}
	reports, err := r.known(ctx, rangedesc.Span{})
	by := cluster.Measures{Bytes: record.Protocol >= 2}
	return cluster.NewMeasuredView(cluster.Effective(record.Policy), stores, by, time.Now()), reports, err
}

// PlanDrain returns what Drain would do.
func (r *Router) PlanDrain(ctx context.Context, id rangedesc.StoreID) (plan Plan, _ error) {
	view, reports, err := r.suppose(ctx, func(_ *wire.Policy, stores []cluster.Store) error {
		if id < 1 || int(id) > len(stores) {
			return base.UnknownStore(id)
		}
		stores[id-1].Draining = true
		return nil
	})
	if err != nil {
		return plan, err
	}
	for _, report := range reports {
		if _, there := report.Desc.OnStore(id); there {
			plan.follow(view, RangeOf(report), report.Unmanaged)
		}
	}
	return plan, nil
}

// PlanPolicy returns what the cluster would do to meet a policy.
func (r *Router) PlanPolicy(ctx context.Context, p wire.Policy) (plan Plan, _ error) {
	view, reports, err := r.suppose(ctx, func(policy *wire.Policy, _ []cluster.Store) (err error) {
		*policy, err = cluster.Normalise(p)
		return err
	})
	if err != nil {
		return plan, err
	}
	for _, report := range reports {
		whole := RangeOf(report)
		parts := cut(whole, view.Boundaries(whole.Desc.Span))
		if report.Unmanaged {
			if len(parts) > 1 || len(view.Repair(view.Range(whole), nil).To.Voters) > 0 {
				plan.add(whole, placement.Verdict{Unmet: "its leader's node is Manual"})
			}
			continue
		}
		plan.Splits += len(parts) - 1
		for _, part := range parts {
			plan.Splits += halvings(part.Bytes+part.ResultBytes, view.MaxRangeBytes)
			plan.follow(view, part, false)
		}
	}
	return plan, nil
}

// cut returns the parts of r between keys, which share its ID, and its bytes equally.
func cut(r scatter.Range, keys [][]byte) (parts []scatter.Range) {
	bounds := slices.Concat([][]byte{r.Desc.Span.Start}, keys, [][]byte{r.Desc.Span.End})
	n := len(keys) + 1
	r.Bytes /= int64(n)
	r.ResultBytes /= int64(n)
	for i := range n {
		r.Desc = r.Desc.Clone()
		r.Desc.Span = rangedesc.Span{Start: bounds[i], End: bounds[i+1]}.Clone()
		parts = append(parts, r)
	}
	return parts
}

// halvings returns how many splits in half it takes to bring all parts of a range within a size.
func halvings(bytes, most int64) int {
	parts := 1
	for ; bytes > most; bytes /= 2 {
		parts *= 2
	}
	return parts - 1
}
