package route

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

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
	// Halted has the reports of the replicas that have halted, and Stuck of those that
	// are stuck or have queries that are.
	Halted, Stuck map[rangedesc.RangeID][]wire.Report
	Gaps          []rangedesc.Span // Where no replica answered.

	doubts [][]byte // A key of each gap, and of each range that has a quorum and no leader.
}

// Survey asks every live replica in span about itself.
//
// The nodes answer at different moments. If a leadership or a replica moves in between,
// no answer shows it. So whatever looks wrong is looked at again, for about half a second.
func (r *Router) Survey(ctx context.Context, span rangedesc.Span) (Survey, error) {
	const looks = 5
	if err := base.CheckSpan(span); err != nil {
		return Survey{}, err
	}
	if r.closed.Load() {
		return Survey{}, r.errClosed()
	}
	ctx, cancel := bound(ctx)
	defer cancel()
	r.refresh(ctx)
	reports := r.Replicas(ctx, span)
	if err := ctx.Err(); err != nil {
		return Survey{}, giveUp(err, errors.New("not every node had answered"), nil)
	}
	s := summarise(reports, span)
	backoff := retry.Options{InitialBackoff: 5 * time.Millisecond, Multiplier: 4}
	for look := 1; look < looks && len(s.doubts) > 0 && backoff.Wait(ctx, look) == nil; look++ {
		reports = append(reports, r.lookAgain(ctx, span, s.doubts)...)
		s = summarise(reports, span)
	}
	return s, nil
}

// lookAgain returns the reports of the replicas that hold keys, and perhaps of others in span.
func (r *Router) lookAgain(ctx context.Context, span rangedesc.Span, keys [][]byte) []wire.Report {
	const mostKeys = 256
	if len(keys) > mostKeys {
		return r.Replicas(ctx, span)
	}
	return r.holders(ctx, keys)
}

// summarise makes a survey of reports. Of two by one replica, the later comes later.
func summarise(reports []wire.Report, span rangedesc.Span) Survey {
	t := newTiling()
	replicas := map[rangedesc.RangeID][]*wire.Report{}
	for i := range reports {
		report := &reports[i]
		t.add(report)
		replicas[report.Desc.RangeID] = append(replicas[report.Desc.RangeID], report)
	}
	s := Survey{Halted: map[rangedesc.RangeID][]wire.Report{}, Stuck: map[rangedesc.RangeID][]wire.Report{}}
	s.Ranges, s.Gaps = t.within(span)
	for _, gap := range s.Gaps {
		s.doubts = append(s.doubts, gap.Start)
	}
	for i := range s.Ranges {
		best := &s.Ranges[i]
		all := replicas[best.Desc.RangeID]
		preferLeader(best, all)
		answers := s.noteTroubles(best.Desc, all)
		if best.Leader == 0 && best.Desc.HasQuorum(answers) {
			s.doubts = append(s.doubts, best.Desc.Span.Start)
		}
	}
	return s
}

// preferLeader replaces best with the leader's report, if that is among all. A follower that
// was asked a moment later may be a step ahead of its leader, so the descriptor stays.
func preferLeader(best *wire.Report, all []*wire.Report) {
	desc := best.Desc
	best.Leader = 0
	for _, report := range all {
		if report.Leader == report.Store && report.Term >= best.Term {
			*best = *report
		}
	}
	best.Desc = desc
}

// noteTroubles records the replicas of desc that are halted or stuck. It returns a test for
// whether a replica has answered, and has not halted.
func (s *Survey) noteTroubles(desc rangedesc.Descriptor, all []*wire.Report) (answers func(rangedesc.Replica) bool) {
	latest := func(r rangedesc.Replica) *wire.Report {
		for _, report := range slices.Backward(all) {
			if report.Store == r.StoreID {
				return report
			}
		}
		return nil
	}
	for _, r := range desc.Replicas {
		switch report := latest(r); {
		case report == nil:
		case report.Halted != "":
			s.Halted[desc.RangeID] = append(s.Halted[desc.RangeID], *report)
		case report.Stuck != "" || report.Hung > 0:
			s.Stuck[desc.RangeID] = append(s.Stuck[desc.RangeID], *report)
		}
	}
	return func(r rangedesc.Replica) bool {
		report := latest(r)
		return report != nil && report.Halted == ""
	}
}
