package node

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	pageBytes = 8 << 20 // Of the reports in one answer.
	// confirmTimeout keeps a leader that has lost its quorum from holding up the rest.
	confirmTimeout = time.Second
)

// survey answers the questions that are put to a whole node.
func (n *Node) survey(ctx context.Context, req *wire.Request) (resp wire.Response) {
	switch req.Kind {
	case wire.KindDirectory:
		d := n.monitor.Snapshot()
		others := slices.DeleteFunc(d.Nodes, func(info wire.NodeInfo) bool { return info.Node == n.self.Node })
		d.Nodes = slices.Insert(others, 0, n.Info())
		for _, s := range n.monitor.Stores() {
			d.Down = append(d.Down, time.Since(cmp.Or(s.DownSince, time.Now())))
		}
		return wire.Response{Directory: &d}
	case wire.KindLookup:
		var found []*store.Range
		for _, s := range n.Stores {
			for _, key := range req.Admin.Keys {
				if r := s.Find(key); r != nil {
					found = append(found, r)
				}
			}
		}
		return n.page(found)
	}
	var ranges []*store.Range
	for _, s := range n.Stores {
		ranges = append(ranges, s.Ranges(req.Span)...)
	}
	if len(n.Stores) > 1 {
		slices.SortFunc(ranges, func(a, b *store.Range) int {
			return bytes.Compare(a.Status().Desc.Span.Start, b.Status().Desc.Span.Start)
		})
	}
	if req.Kind == wire.KindLeaders {
		if req.Admin != nil && req.Admin.Manual {
			n.direct()()
		}
		ranges = confirmed(ctx, ranges)
	}
	return n.page(ranges)
}

// confirmed returns the ranges that this node leads, by their quorums' word. A
// frozen range is left out, since it may already have been merged away.
func confirmed(ctx context.Context, ranges []*store.Range) []*store.Range {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	waits := map[*store.Range]func(context.Context) error{}
	for _, r := range ranges {
		if r.Status().Leading {
			waits[r] = r.StartBarrier()
		}
	}
	return slices.DeleteFunc(ranges, func(r *store.Range) bool {
		return waits[r] == nil || waits[r](ctx) != nil || r.Status().FrozenBy != 0
	})
}

func (n *Node) page(ranges []*store.Range) (resp wire.Response) {
	size := 0
	for _, r := range ranges {
		report := n.report(r)
		if size += report.Size(); size > pageBytes {
			resp.Rest = &rangedesc.Span{Start: report.Desc.Span.Start}
			break
		}
		resp.Reports = append(resp.Reports, report)
	}
	return resp
}

func (n *Node) report(r *store.Range) wire.Report {
	report := r.Report()
	n.upkeep.Annotate(r, &report)
	return report
}
