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

// forgiveAfter is how long a store must not fail a move for its backoff to start afresh.
const forgiveAfter = 5 * time.Minute

// balance plans one pass of moves. Those of the last pass that have not started
// are dropped, as their counts are stale.
func (p *planner) balance() {
	p.consider(p.drop(balancing))
	if p.manual || p.view.Directed || p.running[repairing] > 0 || p.quiet >= quietPasses {
		return
	}
	p.quiet++
	now, stores := time.Now(), p.takers()
	var planned [][2]rangedesc.Placement
	for _, r := range p.led() {
		if m := p.memos[r]; !p.free(r) || m != nil && now.Before(m.retryAt) {
			continue
		} else if m != nil && now.Before(m.stayUntil) {
			p.quiet = 0
			continue
		}
		from := describe(r)
		if verdict := stores.Balance(p.view.Range(from), nil); len(verdict.To.Voters) > 0 {
			planned = append(planned, [2]rangedesc.Placement{from.Desc.Placement(from.Leader), verdict.To})
			stores.Assume(from.Desc.Placement(from.Leader), verdict.To)
			p.enqueue(p.rebalance(r, from, verdict))
			if p.quiet = 0; len(planned) == balanceMoves {
				break
			}
		}
	}
	for _, move := range planned { // Each counts again when it starts.
		stores.Assume(move[1], move[0])
	}
	p.dispatch()
}

// takers returns the stores with the shunned ones counted as full, so that the
// others even out among themselves.
func (p *planner) takers() *placement.Cluster {
	stores, shuns := slices.Clone(p.view.Stores), false
	for i, s := range stores {
		if time.Now().Before(p.shunned[s.ID].until) {
			stores[i].Full, shuns = true, true
		}
	}
	if !shuns {
		return p.view.Cluster
	}
	p.quiet = 0 // It does not rest while it has a store to try again.
	c := placement.NewCluster(stores)
	c.Pass = p.passes
	p.assumeRunning(c)
	return c
}

// rebalance makes one try, and gives way to anyone.
func (p *planner) rebalance(r *store.Range, from scatter.Range, verdict placement.Verdict) *task {
	t := &task{r: r, chore: balancing}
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
		if l := p.shunned[culprit.Store]; !time.Now().Before(l.until) { // Moves that fail together count once.
			if time.Since(l.until) > forgiveAfter {
				l.failures = 0
			}
			p.shunned[culprit.Store] = lapse{l.failures + 1, retryAt(l.failures + 1)}
		}
	case errors.Is(err, errHalted):
		p.memo(t.r).stayUntil = time.Now().Add(time.Minute)
	case err != nil:
		p.memo(t.r).stayUntil = retryAt(1)
	}
}
