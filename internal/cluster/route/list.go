package route

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// leaderWait is how long a listing waits for a range to have a leader: enough
// for a failure to be noticed and an election held.
const leaderWait = 7 * time.Second

// Ranges returns the ranges that overlap span, in key order, each as its leader
// had it at some moment during the call. If some have no leader it fails with
// ErrUnavailable, and still returns them as they were last seen.
func (r *Router) Ranges(ctx context.Context, span rangedesc.Span) ([]wire.Report, error) {
	return r.list(ctx, span, nil)
}

// list is Ranges, with arguments for the nodes that it asks. args may be nil.
func (r *Router) list(ctx context.Context, span rangedesc.Span, args *wire.Admin) ([]wire.Report, error) {
	if err := base.CheckSpan(span); err != nil {
		return nil, err
	}
	ctx, cancel := bound(ctx)
	defer cancel()
	if r.closed.Load() {
		return nil, r.errClosed()
	}
	waitUntil := time.Now().Add(leaderWait)
	t := newTiling()
	reports, gaps := t.within(span)
	done := false
	for try := range listBackoff().Attempts(ctx) {
		if try > 0 {
			r.refresh(ctx)
		}
		req := wire.Request{Kind: wire.KindLeaders, Span: spanset.Set(gaps).Hull(), Admin: args}
		r.askPages(ctx, r.directory.Snapshot().Nodes, req, func(resp wire.Response) bool {
			for i := range resp.Reports {
				t.add(&resp.Reports[i])
			}
			reports, gaps = t.within(span)
			return len(gaps) == 0
		})
		done = len(gaps) == 0 || !time.Now().Before(waitUntil)
		if done {
			break
		}
		if r.closed.Load() {
			return nil, r.errClosed()
		}
	}
	if !done {
		return nil, giveUp(ctx.Err(), errs.Errorf("no leader answered for %v", gaps[0]), nil)
	}
	r.learn(reports)
	if len(gaps) == 0 {
		return reports, nil
	}
	for _, seen := range r.Replicas(ctx, spanset.Set(gaps).Hull()) {
		seen.Leader, seen.Term = 0, 0
		t.add(&seen)
	}
	reports, _ = t.within(span)
	return reports, errs.Errorf("%w: no leader answered for %d parts of the key space, the first being %v", base.ErrUnavailable, len(gaps), gaps[0])
}
