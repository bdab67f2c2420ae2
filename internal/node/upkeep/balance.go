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
// are dropped, as their counts are stale.
func (p *planner) balance() {
	p.consider(p.drop(balancing))
	if p.manual || p.view.Directed || p.running[repairing] > 0 || p.quiet >= quietPasses {
		return
	}
	p.quiet++
	now := time.Now()
	stores := p.recipients()
	type move struct{ from, to rangedesc.Placement }
	var planned []move
	for _, r := range p.led() {
		state := p.states[r]
		if !p.free(r) || state != nil && now.Before(state.retryAt) {
			continue
		}
		if state != nil && now.Before(state.stayUntil) {
			p.quiet = 0
			continue
		}
		if p.view.AllSound(r.Status().Desc) && len(p.shunned(r)) > len(p.shaky) { // It waits for a replica to catch up.
			p.quiet = 0
			continue
		}
		current := describe(r)
		verdict := stores.Balance(p.view.Range(current), p.shaky)
		if len(verdict.To.Voters) == 0 {
			continue
		}
		from := current.Desc.Placement(current.Leader)
		planned = append(planned, move{from, verdict.To})
		stores.Assume(from, verdict.To)
		p.enqueue(p.rebalance(r, current, verdict))
		p.quiet = 0
		if len(planned) == balanceMoves {
			break
		}
	}
	for _, move := range planned { // Undo the counts, since each counts again when it starts.
		stores.Assume(move.to, move.from)
	}
	p.dispatch()
}

// recipients returns the stores that balancing plans over. Those that are shaky or in backoff
// count as full, so that the others even out among themselves.
func (p *planner) recipients() *placement.Cluster {
	stores := slices.Clone(p.view.Stores)
	anyBackoff := false
	for i, s := range stores {
		if time.Now().Before(p.backoffs[s.ID].until) || slices.Contains(p.shaky, s.ID) {
			stores[i].Full = true
			anyBackoff = true
		}
	}
	if !anyBackoff {
		return p.view.Cluster
	}
	p.quiet = 0 // Balancing goes on while it has a store to try again.
	c := placement.NewCluster(stores)
	c.Pass = p.passes
	p.assumeRunning(c)
	return c
}

// rebalance returns the task for one balancing move. The task makes a single attempt,
// and yields the range to any other operation.
func (p *planner) rebalance(r *store.Range, from scatter.Range, verdict placement.Verdict) *task {
	t := &task{r: r, kind: balancing}
	mover := route.Mover{Router: p.router, Reason: "balance", Details: verdict.Reason, Yield: true}
	t.run = func(ctx context.Context) error {
		if err := p.checkHalts(ctx, from.Desc.Span); err != nil {
			return err
		}
		return p.move(ctx, t, mover, 1, func(now scatter.Range, _ []rangedesc.StoreID) rangedesc.Placement {
			if p.view.Directed || !now.Desc.Equal(from.Desc) || !r.Status().Leading {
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
