package node

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/node/ready"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	pageBytes = 8 << 20 // Of the reports in one answer.
	// confirmTimeout keeps a leader that has lost its quorum from holding up the rest.
	confirmTimeout = time.Second
	// mostConfirmed is how many ranges one answer wakes, which must be few enough to confirm in that time.
	mostConfirmed = 4096
)

// survey answers the questions that are put to a whole node.
func (n *Node) survey(ctx context.Context, req *wire.Request) (wire.Response, error) {
	switch req.Kind {
	case wire.KindDirectory:
		if req.Admin != nil {
			n.awaitNews(ctx, req.Admin.Digest)
		}
		digest := n.monitor.Digest() // Taken first, so that no news is missed.
		return wire.Response{Directory: n.directory(), Digest: digest}, nil
	case wire.KindLookup:
		return n.page(n.holding(req.Admin.Keys)), nil
	case wire.KindIndex:
		return wire.Response{Reports: n.Router.Index(req.Span, req.Admin.Keys[0], int(req.Admin.Limit))}, nil
	case wire.KindRecall:
		return n.Router.Remembered(req.Span), nil
	case wire.KindHeat:
		return wire.Response{Samples: n.heat.Samples(pageBytes)}, nil
	case wire.KindPublish:
		n.Router.AddToIndex(req.Admin.Reports)
		return wire.Response{}, nil
	case wire.KindReplicas:
		ranges := n.overlapping(req.Span)
		if req.Admin != nil && req.Admin.Follower != 0 {
			asker, _, _ := n.monitor.Store(req.Admin.Follower)
			ranges = ready.Relevant(ranges, asker.Node)
		}
		return n.page(ranges), nil
	case wire.KindLeaders:
		if req.Admin != nil && req.Admin.Manual {
			n.direct()()
		}
		return n.leaders(ctx, req.Span), nil
	case wire.KindExportMore:
		return n.exports.More(ctx, req.Admin.Op, req.Span.Start)
	case wire.KindSubscribe:
		return n.subscribe(ctx, req)
	case wire.KindPoll:
		notices, err := n.feed.Poll(ctx, req.Admin.Poll)
		return wire.Response{Notices: notices}, err
	default:
		return wire.Response{}, req.Kind.Unhandled()
	}
}

// awaitNews waits a while for the directory to have another digest.
func (n *Node) awaitNews(ctx context.Context, digest uint64) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ctx.Err() == nil {
		changed := n.monitor.Changed.Next()
		if n.monitor.Digest() != digest {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// directory returns what the node knows of the cluster, with itself first.
func (n *Node) directory() *wire.Directory {
	d := n.monitor.Snapshot()
	others := slices.DeleteFunc(d.Nodes, func(info wire.NodeInfo) bool { return info.Node == n.self.Node })
	self := n.Info()
	self.Version = n.version
	d.Nodes = slices.Insert(others, 0, self)
	for _, s := range n.monitor.Stores() {
		d.Down = append(d.Down, time.Since(cmp.Or(s.DownSince, time.Now())))
	}
	return &d
}

// holding returns the node's replicas that hold any of keys.
func (n *Node) holding(keys [][]byte) (found []*store.Range) {
	for _, s := range n.Stores {
		for _, key := range keys {
			if r := s.Find(key); r != nil {
				found = append(found, r)
			}
		}
	}
	return found
}

// overlapping returns the node's replicas that overlap span, in key order.
func (n *Node) overlapping(span rangedesc.Span) (ranges []*store.Range) {
	for _, s := range n.Stores {
		ranges = append(ranges, s.Ranges(span)...)
	}
	if len(n.Stores) > 1 {
		slices.SortFunc(ranges, func(a, b *store.Range) int {
			return bytes.Compare(a.Status().Desc.Span.Start, b.Status().Desc.Span.Start)
		})
	}
	return ranges
}

// leaders answers a KindLeaders.
func (n *Node) leaders(ctx context.Context, span rangedesc.Span) wire.Response {
	led := slices.DeleteFunc(n.overlapping(span), func(r *store.Range) bool { return !r.Status().Leading })
	first := min(len(led), mostConfirmed)
	resp := n.page(confirmed(ctx, led[:first]))
	if resp.Rest == nil && first < len(led) {
		resp.Rest = &rangedesc.Span{Start: led[first].Status().Desc.Span.Start}
	}
	return resp
}

// confirmed returns the ranges whose quorums confirm that this node leads them. A
// frozen range is left out, since it may already have been merged away.
func confirmed(ctx context.Context, ranges []*store.Range) []*store.Range {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	waits := map[*store.Range]func(context.Context) error{}
	for _, r := range ranges {
		waits[r] = r.StartBarrier()
	}
	return slices.DeleteFunc(ranges, func(r *store.Range) bool {
		return waits[r](ctx) != nil || r.Status().FrozenBy != 0
	})
}

func (n *Node) page(ranges []*store.Range) (resp wire.Response) {
	size := 0
	for _, r := range ranges {
		report := n.report(r)
		size += report.Size()
		if size > pageBytes {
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
