package route

import (
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Replicas returns what every live replica in span says of itself. It wakes
// none, and none is confirmed by a quorum.
func (r *Router) Replicas(ctx context.Context, span rangedesc.Span) (reports []wire.Report) {
	type replica struct {
		store rangedesc.StoreID
		of    rangedesc.RangeID
	}
	seen := map[replica]bool{}
	r.askPages(ctx, r.directory.Snapshot().Nodes, wire.Request{Kind: wire.KindReplicas, Span: span}, func(resp wire.Response) bool {
		for _, report := range resp.Reports {
			if id := (replica{report.Store, report.Desc.RangeID}); !seen[id] {
				seen[id] = true
				reports = append(reports, report)
			}
		}
		return false
	})
	return reports
}

// Survey is the cluster as its live replicas describe it.
type Survey struct {
	// Ranges has the best-informed report of each range, in key order. Leader is
	// zero unless that report is the leader's own. Blocked is also set if no quorum answered.
	Ranges []wire.Report
	// Halted has the reports of the replicas that have halted, and Stuck of those that
	// are stuck or have queries that are.
	Halted, Stuck map[rangedesc.RangeID][]wire.Report
	Gaps          []rangedesc.Span // Where no replica answered.

	doubts spanset.Set // The gaps, and the ranges that do not serve and might.
}

// Survey asks every live replica in span about itself.
//
// The nodes answer at different moments. If a leadership or a replica moves in between,
// no answer shows it. So whatever looks wrong is looked at again, for about half a second.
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
	reports := r.Replicas(ctx, span)
	if err := ctx.Err(); err != nil {
		return Survey{}, giveUp(err, errors.New("not every node had answered"), nil)
	}
	s := summarise(reports, span, r.live)
	// The last look is for what the one before has turned up.
	for _, ms := range [...]time.Duration{1, 10, 50, 150, 300, 1} {
		if len(s.doubts) == 0 {
			break
		}
		select {
		case <-time.After(ms * time.Millisecond):
		case <-ctx.Done():
			return s, nil
		}
		reports = append(reports, r.lookAgain(ctx, s.doubts)...)
		s = summarise(reports, span, r.live)
	}
	return s, nil
}

// lookAgain returns the reports of the replicas that overlap doubted. Any others would only raise new doubts.
func (r *Router) lookAgain(ctx context.Context, doubted spanset.Set) []wire.Report {
	return slices.DeleteFunc(r.Replicas(ctx, doubted.Hull()), func(report wire.Report) bool {
		return len(doubted.Overlapping(report.Desc.Span)) == 0
	})
}

func (r *Router) live(replica rangedesc.Replica) bool {
	node, _ := r.directory.Node(replica.NodeID)
	return r.vouchedFor(node)
}

// summarise makes a survey of reports. Of two by one replica, the later comes later.
func summarise(reports []wire.Report, span rangedesc.Span, live func(rangedesc.Replica) bool) Survey {
	t := newTiling()
	replicas := map[rangedesc.RangeID][]*wire.Report{}
	for i := range reports {
		report := &reports[i]
		t.add(report)
		replicas[report.Desc.RangeID] = append(replicas[report.Desc.RangeID], report)
	}
	s := Survey{Halted: map[rangedesc.RangeID][]wire.Report{}, Stuck: map[rangedesc.RangeID][]wire.Report{}}
	s.Ranges, s.Gaps = t.within(span)
	s.doubts = slices.Clone(s.Gaps)
	for i := range s.Ranges {
		best := &s.Ranges[i]
		all := replicas[best.Desc.RangeID]
		preferLeader(best, all)
		s.noteTroubles(best.Desc, all)
		up := func(r rangedesc.Replica) bool { return works(latest(all, r)) }
		best.Blocked = best.Blocked || !best.Desc.HasQuorum(up)
		// A replica on a live store may have been made just after its node answered.
		mayBeUp := func(r rangedesc.Replica) bool { return up(r) || latest(all, r) == nil && live(r) }
		if !best.Serves() && best.Stuck == "" && best.Desc.HasQuorum(mayBeUp) {
			s.doubts = append(s.doubts, best.Desc.Span)
		}
	}
	s.doubts = spanset.Of(s.doubts...)
	return s
}

// preferLeader replaces best with the leader's report, if that is among all. A follower that
// was asked a moment later may be a step ahead of its leader, so the descriptor stays.
func preferLeader(best *wire.Report, all []*wire.Report) {
	desc := best.Desc
	best.Leader = 0
	for _, report := range all {
		if report.Leader == report.Store && (report.Term >= best.Term || stillFollowed(report, desc, all)) {
			*best = *report
		}
	}
	best.Desc = desc
}

// stillFollowed reports whether a leader, and a quorum with it, are still in its term. A replica that
// cannot reach it may then be in a later one for good, after an election that came to nothing.
func stillFollowed(leader *wire.Report, desc rangedesc.Descriptor, all []*wire.Report) bool {
	follows := func(r rangedesc.Replica) bool {
		report := latest(all, r)
		return works(report) && report.Term == leader.Term
	}
	succeeded := slices.ContainsFunc(all, func(report *wire.Report) bool { return report.Term > leader.Term && report.Leader != 0 })
	return !succeeded && follows(rangedesc.Replica{StoreID: leader.Store}) && desc.HasQuorum(follows)
}

// noteTroubles records the replicas of desc that are halted or stuck.
func (s *Survey) noteTroubles(desc rangedesc.Descriptor, all []*wire.Report) {
	for _, r := range desc.Replicas {
		switch report := latest(all, r); {
		case report == nil:
		case report.Halted != "":
			s.Halted[desc.RangeID] = append(s.Halted[desc.RangeID], *report)
		case report.Stuck != "" || report.Hung > 0:
			s.Stuck[desc.RangeID] = append(s.Stuck[desc.RangeID], *report)
		}
	}
}

// latest returns the last of a range's reports that is from a replica's store, or nil.
func latest(all []*wire.Report, r rangedesc.Replica) *wire.Report {
	for _, report := range slices.Backward(all) {
		if report.Store == r.StoreID {
			return report
		}
	}
	return nil
}

func works(report *wire.Report) bool { return report != nil && report.Halted == "" && !report.Down }
