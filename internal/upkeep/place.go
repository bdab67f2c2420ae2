package upkeep

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/placement"
	"github.com/rangekit/rangekit/internal/route"
	"github.com/rangekit/rangekit/internal/store"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

func describe(r *store.Range) scatter.Range {
	return scatter.Range{Desc: r.Status().Desc, Leader: r.Store().ID(), Bytes: r.Bytes()}
}

func sameHealth(a, b placement.Store) bool {
	a.Replicas, a.Leaders, b.Replicas, b.Leaders = 0, 0, 0, 0
	return a == b
}

// need returns the most pressing thing that r needs, or nil. Balancing is not a need.
func (p *planner) need(r *store.Range) *task {
	now := describe(r)
	verdict := p.verdict(now, nil)
	if m := p.memos[r]; verdict.Unmet != "" || m != nil && m.failures == 0 {
		p.memo(r).trouble = verdict.Unmet
	}
	var cuts [][]byte
	if !p.manual {
		cuts = p.view.Cuts(now.Desc.Span, p.operator.Record)
	}
	// Until it is cut, a range has no one goal, so it moves only to be safe.
	if len(verdict.To.Voters) > 0 && (len(cuts) == 0 || verdict.Urgency > 0) {
		return p.repair(r, verdict)
	} else if p.manual {
		return nil
	}
	t := p.reshape(r, cuts)
	if m := p.memos[r]; t == nil && m != nil {
		m.failures, m.trouble = 0, verdict.Unmet
	}
	return t
}

func (p *planner) verdict(r scatter.Range, avoid []rangedesc.StoreID) placement.Verdict {
	if p.manual {
		return p.view.Drain(r, avoid)
	}
	return p.view.Repair(p.view.Range(r), avoid)
}

// repair plans again when its turn comes, and after each attempt, since the
// stores may have changed while it queued.
func (p *planner) repair(r *store.Range, first placement.Verdict) *task {
	t := &task{r: r, chore: repairing, urgency: first.Urgency}
	mover := route.Mover{Router: p.router, Reason: "repair", Details: first.Reason, Urgent: first.Urgency > 0}
	if p.view.Draining(r.Status().Desc) {
		mover.Reason = "drain"
	}
	t.run = func(ctx context.Context) error {
		return p.move(ctx, t, mover, 0, func(now scatter.Range, avoid []rangedesc.StoreID) rangedesc.Placement {
			if !r.Status().Leading {
				return rangedesc.Placement{} // What is left is the new leader's to plan.
			}
			return p.verdict(now, avoid).To
		})
	}
	return t
}

// move runs the scatter loop on one range, and keeps the view's counts in step.
func (p *planner) move(
	ctx context.Context, t *task, mover route.Mover, attempts int, plan func(scatter.Range, []rangedesc.StoreID) rangedesc.Placement,
) error {
	planner := func(now scatter.Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(t.to.Voters) > 0 && !now.At(t.to) {
			p.view.Assume(t.to, t.from)
		}
		t.from, t.to = now.Desc.Placement(now.Leader), plan(now, avoid)
		if len(t.to.Voters) > 0 {
			p.view.Assume(t.from, t.to)
		}
		return t.to, nil
	}
	report, err := scatter.Run(ctx, mover, []scatter.Range{describe(t.r)}, planner, scatter.Options{MaxAttempts: attempts})
	if err != nil && len(report.Ranges) == 1 {
		return report.Ranges[0].Err
	}
	return err
}

// balance plans one pass of moves. Those of the last pass that have not started
// are dropped, as their counts are stale.
func (p *planner) balance() {
	for _, t := range p.queues[balancing] {
		p.memos[t.r].task = nil
	}
	p.queues[balancing] = nil
	if p.manual || p.view.Directed || p.running[repairing] > 0 || p.quiet >= quietPasses {
		return
	}
	p.quiet++
	now := time.Now()
	var planned [][2]rangedesc.Placement
	for _, r := range p.led() {
		if m := p.memos[r]; !p.free(r) || m != nil && now.Before(m.retryAt) {
			continue
		}
		from := describe(r)
		if verdict := p.view.Balance(p.view.Range(from), nil); len(verdict.To.Voters) > 0 {
			planned = append(planned, [2]rangedesc.Placement{from.Desc.Placement(from.Leader), verdict.To})
			p.view.Assume(from.Desc.Placement(from.Leader), verdict.To)
			p.enqueue(p.rebalance(r, from, verdict))
			if p.quiet = 0; len(planned) == balanceMoves {
				break
			}
		}
	}
	for _, move := range planned { // Each counts again when it starts.
		p.view.Assume(move[1], move[0])
	}
	p.dispatch()
}

// rebalance makes one try, and gives way to anyone.
func (p *planner) rebalance(r *store.Range, from scatter.Range, verdict placement.Verdict) *task {
	t := &task{r: r, chore: balancing}
	mover := route.Mover{Router: p.router, Reason: "balance", Details: verdict.Reason, Yield: true}
	t.run = func(ctx context.Context) error {
		return p.move(ctx, t, mover, 1, func(now scatter.Range, _ []rangedesc.StoreID) rangedesc.Placement {
			if p.view.Directed || !now.Desc.Equal(from.Desc) || !r.Status().Leading {
				return rangedesc.Placement{}
			}
			return verdict.To
		})
	}
	return t
}
