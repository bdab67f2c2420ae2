package route

import (
	"bytes"
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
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
		r.askAll(ctx, wire.Request{Kind: wire.KindLeaders, Span: hull(gaps), Admin: args}, func(resp wire.Response) bool {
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
	for _, seen := range r.Replicas(ctx, hull(gaps)) {
		seen.Leader, seen.Term = 0, 0
		t.add(&seen)
	}
	reports, _ = t.within(span)
	return reports, errs.Errorf("%w: no leader answered for %d parts of the key space, the first being %v", base.ErrUnavailable, len(gaps), gaps[0])
}

// Replicas returns what every live replica in span says of itself. It wakes
// none, and none is confirmed by a quorum.
func (r *Router) Replicas(ctx context.Context, span rangedesc.Span) (reports []wire.Report) {
	type replica struct {
		store rangedesc.StoreID
		of    rangedesc.RangeID
	}
	seen := map[replica]bool{}
	for more := true; more && ctx.Err() == nil; {
		var next []byte // The earliest key at which any node stopped short.
		r.askAll(ctx, wire.Request{Kind: wire.KindReplicas, Span: span}, func(resp wire.Response) bool {
			for _, report := range resp.Reports {
				if id := (replica{report.Store, report.Desc.RangeID}); !seen[id] {
					seen[id] = true
					reports = append(reports, report)
				}
			}
			if resp.Rest != nil && (next == nil || bytes.Compare(resp.Rest.Start, next) < 0) {
				next = resp.Rest.Start
			}
			return false
		})
		more = bytes.Compare(next, span.Start) > 0
		span.Start = next
	}
	return reports
}

// Survey is the cluster as its live replicas describe it.
type Survey struct {
	// Ranges has the best-informed report of each range, in key order. Leader is
	// zero unless that report is the leader's own.
	Ranges []wire.Report
	Halted map[rangedesc.RangeID][]wire.Report
	Gaps   []rangedesc.Span // Where no replica answered.
}

// Survey asks every live replica in span about itself.
func (r *Router) Survey(ctx context.Context, span rangedesc.Span) (Survey, error) {
	if err := base.CheckSpan(span); err != nil {
		return Survey{}, err
	}
	if r.closed.Load() {
		return Survey{}, r.errClosed()
	}
	ctx, cancel := bound(ctx)
	defer cancel()
	r.refresh(ctx)
	t := newTiling()
	s := Survey{Halted: map[rangedesc.RangeID][]wire.Report{}}
	reports := r.Replicas(ctx, span)
	leaders := map[rangedesc.RangeID]*wire.Report{}
	for i := range reports {
		report := &reports[i]
		t.add(report)
		if report.Halted != "" {
			s.Halted[report.Desc.RangeID] = append(s.Halted[report.Desc.RangeID], *report)
		}
		if old := leaders[report.Desc.RangeID]; report.Leader == report.Store && (old == nil || old.Term < report.Term) {
			leaders[report.Desc.RangeID] = report
		}
	}
	s.Ranges, s.Gaps = t.within(span)
	for i := range s.Ranges {
		// A follower that was asked a moment later may be a step ahead of its leader.
		best := &s.Ranges[i]
		if leader := leaders[best.Desc.RangeID]; leader != nil && leader.Term >= best.Term {
			desc := best.Desc
			*best = *leader
			best.Desc = desc
		} else {
			best.Leader = 0
		}
	}
	if err := ctx.Err(); err != nil {
		return Survey{}, giveUp(err, errors.New("not every node had answered"), nil)
	}
	return s, nil
}
