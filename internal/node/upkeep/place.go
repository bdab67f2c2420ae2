package upkeep

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/scatter"
)

func describe(r *store.Range) scatter.Range {
	return scatter.Range{Desc: r.Status().Desc, Leader: r.Store().ID(), Bytes: r.Bytes(), ResultBytes: r.ResultBytes()}
}

// sameHealth reports whether a and b differ in nothing but their figures.
func sameHealth(a, b placement.Store) bool {
	return a.ID == b.ID && a.Locality == b.Locality && a.Live == b.Live && a.Dead == b.Dead && a.Draining == b.Draining && a.Full == b.Full
}

func sameCounts(a, b placement.Store) bool { return a.Replicas == b.Replicas && a.Leaders == b.Leaders }

// sameFigures reports whether a and b are too alike for balancing to plan differently. Bytes and load never stand still.
func sameFigures(a, b placement.Store) bool {
	near := func(x, y, share float64) bool { return math.Abs(x-y) <= share*max(x, y) }
	return sameHealth(a, b) && sameCounts(a, b) &&
		near(float64(a.Bytes), float64(b.Bytes), 0.01) && near(float64(a.Capacity-a.Used), float64(b.Capacity-b.Used), 0.01) && near(a.Load, b.Load, 0.1)
}

// subject returns r as placement sees it, with its size and load.
func (p *planner) subject(r *store.Range, now scatter.Range) placement.Range {
	subject := p.view.Range(now)
	rate, steady := r.Meter.Rate()
	subject.Footprint, subject.Steady = p.view.Footprint(now.Bytes, rate), steady
	return subject
}

// need returns the most pressing thing that r needs, or nil. Balancing is not a need.
func (p *planner) need(r *store.Range) (t *task) {
	now := describe(r)
	verdict := p.verdict(now, p.shunned(r))
	if again := p.detoured[r.ID()]; verdict.Reason == detourReason && time.Now().Before(again) {
		verdict.To = rangedesc.Placement{}
		p.waiting[r] = again
	}
	state := p.states[r]
	var cuts [][]byte
	if !p.manual {
		cuts = p.view.Cuts(now.Desc.Span, p.operator.Record)
	}
	// A range that straddles a policy boundary has no single goal until it is split there.
	// So it is repaired only if that is urgent, and then only after a failed split: the
	// two kinds of task alternate.
	cutFailed := state != nil && state.failures%2 == 1
	switch {
	case len(verdict.To.Voters) > 0 && (len(cuts) == 0 || verdict.Urgency > 0 && cutFailed):
		t = p.repair(r, verdict)
	case !p.manual:
		t = p.reshape(r, cuts)
	}
	if t == nil && len(p.shunned(r)) > len(p.shaky) && len(p.verdict(now, p.shaky).To.Voters) > 0 {
		p.waiting[r] = time.Now().Add(passEvery) // Nothing says when a replica has caught up.
	}
	if state != nil && t == nil {
		state.failures = 0
	}
	if state == nil && verdict.Unmet != "" || state != nil && state.failures == 0 {
		state = p.state(r)
		state.trouble = verdict.Unmet
		if state.trouble == "" && oversized(r, p.view.MaxRangeBytes) && state.stillUnsplittable(r.TotalBytes()) {
			state.trouble = "it is over MaxRangeBytes, and is all one key or record"
		}
	}
	return t
}

// shunned returns the stores that r's leadership and replicas should go to only for want
// of any other: those that are shaky, and those whose replica of r is behind or unfit.
func (p *planner) shunned(r *store.Range) []rangedesc.StoreID {
	stores := slices.Clip(p.shaky)
	for _, a := range r.Ailments() {
		if a.Health >= replica.Behind {
			stores = append(stores, a.Store)
		}
	}
	return stores
}

// verdict returns what to do about r. If only a broken link keeps that from being anything,
// it is to hand over.
func (p *planner) verdict(r scatter.Range, avoid []rangedesc.StoreID) placement.Verdict {
	v := p.judge(p.view, r, avoid)
	heir := p.detour.heir(r, avoid)
	if heir != 0 && len(v.To.Voters) == 0 && len(p.judge(p.detour.view, r, avoid).To.Voters) > 0 {
		v.To, v.Reason = r.Desc.Placement(heir), detourReason
	}
	return v
}

func (p *planner) judge(view *cluster.View, r scatter.Range, avoid []rangedesc.StoreID) placement.Verdict {
	return view.Upkeep(view.Range(r), p.manual, avoid)
}

// errOutOfTouch ends a repair that another leader has made. Without a failure it would be made again at once.
var errOutOfTouch = errors.New("the replica has not heard of its own repair")

// repair plans again when it starts, and after each attempt, since the
// stores may have changed while it queued.
func (p *planner) repair(r *store.Range, first placement.Verdict) *task {
	t := &task{r: r, kind: repairing, urgency: first.Urgency}
	mover := route.Mover{Router: p.router, Reason: "repair", Details: first.Reason, Urgent: first.Urgency > 0}
	if p.view.Draining(r.Status().Desc) {
		mover.Reason = "drain"
	}
	t.run = func(ctx context.Context) error {
		before, planned := r.Status(), false
		err := p.move(ctx, t, mover, 0, func(now scatter.Range, avoid []rangedesc.StoreID) rangedesc.Placement {
			if !r.Leads() {
				return rangedesc.Placement{} // What is left is the new leader's to plan.
			}
			to := p.verdict(now, slices.Concat(avoid, p.shunned(r))).To
			planned = planned || len(to.Voters) > 0
			return to
		})
		if err == nil && first.Reason == detourReason {
			p.noteDetour(r.ID())
		}
		if after := r.Status(); err == nil && planned && r.Leads() && after.Term == before.Term && after.Desc.Equal(before.Desc) {
			return errOutOfTouch
		}
		return err
	}
	return t
}

// move runs the scatter loop on one range, and keeps the view's counts in step. It
// calls plan with the planner's lock held.
func (p *planner) move(
	ctx context.Context, t *task, mover route.Mover, attempts int, plan func(scatter.Range, []rangedesc.StoreID) rangedesc.Placement,
) error {
	planner := func(now scatter.Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(t.to.Voters) > 0 && !now.At(t.to) {
			p.view.Assume(t.footprint, t.to, t.from)
		}
		t.from = now.Desc.Placement(now.Leader)
		t.to = plan(now, avoid)
		if len(t.to.Voters) > 0 {
			t.footprint = p.subject(t.r, now).Footprint
			p.view.Assume(t.footprint, t.from, t.to)
		}
		return t.to, nil
	}
	o := scatter.Options{MaxAttempts: attempts, SnapshotRate: p.router.Directory().SnapshotRate()}
	report, err := scatter.Run(ctx, mover, []scatter.Range{describe(t.r)}, planner, o)
	if err != nil && len(report.Ranges) == 1 {
		return report.Ranges[0].Err
	}
	return err
}

var errHalted = errors.New("a replica has halted")

// checkHalts keeps work that can wait away from halted replicas. To move one would
// spread whatever halted it, and a merge would freeze its range for nothing.
func (p *planner) checkHalts(ctx context.Context, span rangedesc.Span) error {
	ctx, cancel := context.WithTimeout(ctx, route.RequestTimeout)
	defer cancel()
	for _, report := range p.router.Replicas(ctx, span) {
		if report.Halted != "" {
			return errs.Errorf("%w: %s", errHalted, report.Halted)
		}
	}
	return ctx.Err()
}
