package upkeep

import (
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// backoffResetAfter is how long a store must not fail a move for its backoff to start afresh.
const backoffResetAfter = 5 * time.Minute

// balance plans one pass of moves. Those of the last pass that have not started
// are dropped, as their figures are stale.
func (p *planner) balance() {
	p.consider(p.drop(balancing))
	if p.manual || p.view.Directed || p.running[repairing] > 0 {
		return
	}
	if !p.relieve() && p.quiet < quietPasses {
		p.even()
	}
	p.dispatch()
}

// even queues moves that even out the stores' disks and leaders.
func (p *planner) even() {
	p.quiet++
	stores, planned := p.recipients(), 0
	for _, r := range p.movable() {
		if p.latelyLoaded() && r.Meter.Fresh() { // It may have just been moved for a load that has yet to show.
			p.quiet = 0
			continue
		}
		current := describe(r)
		subject := p.subject(r, current)
		verdict := stores.Balance(subject, p.shaky)
		if len(verdict.To.Voters) == 0 {
			continue
		}
		stores.Assume(subject.Footprint, current.Desc.Placement(current.Leader), verdict.To)
		p.enqueue(p.rebalance(r, current, verdict, "balance"))
		p.quiet = 0
		planned++
		if planned == balanceMoves {
			return
		}
	}
}

// movable returns the ranges that the node leads, and that are ready for moves that can wait. Balancing
// does not pause while any other soon will be.
func (p *planner) movable() []*store.Range {
	now := time.Now()
	return slices.DeleteFunc(p.led(), func(r *store.Range) bool {
		state := p.states[r]
		if !p.free(r) || state != nil && now.Before(state.retryAt) {
			return true
		}
		catchingUp := p.view.AllSound(r.Status().Desc) && len(p.shunned(r)) > len(p.shaky)
		waits := catchingUp || state != nil && now.Before(state.stayUntil)
		if waits {
			p.quiet = 0
		}
		return waits
	})
}

// recipients returns the stores for one plan to work on. Those that are shaky or in backoff
// count as full, so that the others even out among themselves.
func (p *planner) recipients() *placement.Cluster {
	stores := slices.Clone(p.view.Stores)
	for i, s := range stores {
		if time.Now().Before(p.backoffs[s.ID].until) || slices.Contains(p.shaky, s.ID) {
			stores[i].Full = true
			p.quiet = 0 // Balancing goes on while it has a store to try again.
		}
	}
	c := placement.NewCluster(stores)
	c.Pass, c.Unsettled = p.view.Pass, p.view.Unsettled
	p.assumeRunning(c)
	return c
}

// rebalance returns the task for one balancing move. The task makes a single attempt,
// and yields the range to any other operation.
func (p *planner) rebalance(r *store.Range, from scatter.Range, verdict placement.Verdict, reason string) *task {
	t := &task{r: r, kind: balancing}
	mover := route.Mover{Router: p.router, Reason: reason, Details: verdict.Reason, Yield: true}
	t.run = func(ctx context.Context) error {
		if err := p.checkHalts(ctx, from.Desc.Span); err != nil {
			return err
		}
		return p.move(ctx, t, mover, 1, func(now scatter.Range, _ []rangedesc.StoreID) rangedesc.Placement {
			if p.view.Directed || !now.Desc.Equal(from.Desc) || !r.Leads() {
				return rangedesc.Placement{}
			}
			return verdict.To
		})
	}
	return t
}

// balanced has balancing back off from the store that failed a move, or if none
// did, from the range.
func (p *planner) balanced(t *task, err error) {
	culprit, blamed := errs.As[*learner.StoreError](err)
	switch {
	case blamed:
		if backoff := p.backoffs[culprit.Store]; !time.Now().Before(backoff.until) { // Moves that fail together count once.
			if time.Since(backoff.until) > backoffResetAfter {
				backoff.failures = 0
			}
			backoff.failures++
			backoff.until = retryAt(backoff.failures)
			p.backoffs[culprit.Store] = backoff
		}
	case errors.Is(err, errHalted):
		p.state(t.r).stayUntil = time.Now().Add(time.Minute)
	case err != nil:
		p.state(t.r).stayUntil = retryAt(1)
	}
}
