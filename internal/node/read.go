package node

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

// readNearby serves a read or begins an export on a store's replica, whether or not that leads.
func (n *Node) readNearby(ctx context.Context, s *store.Store, req *wire.Request) (resp wire.Response, err error) {
	r, err := s.Holder(req.Span.Start)
	if err != nil {
		return resp, err
	}
	basis, err := n.near.Basis(ctx, r, req.Mode)
	if err != nil {
		return resp, err
	}
	basis.Nearby = true
	if req.Kind == wire.KindExport {
		resp, err = n.export(ctx, r, basis, req)
	} else {
		resp.Payload, resp.Rest, err = r.Read(ctx, basis, req.Span, req.Payload, req.Kind == wire.KindReadPage)
	}
	switch st := r.Status(); {
	case st.Desc.Generation > req.Generation:
		resp.Reports = whereabouts(r) // Nothing else would tell the caller of a replica that is nearer to it.
	case st.Desc.Generation < req.Generation && errors.Is(err, base.ErrSpansRanges):
		err = st.NotLeader() // It has yet to apply a merge that the caller knows of.
	}
	return resp, err
}

func (n *Node) export(ctx context.Context, r *store.Range, basis store.Basis, req *wire.Request) (wire.Response, error) {
	view, err := r.View(ctx, basis, req.Span, true)
	if err != nil {
		return wire.Response{}, err
	}
	resp, err := n.exports.First(ctx, view)
	if err == nil {
		resp.Page.Node = n.self.Node
	}
	return resp, err
}

// readIndex answers a follower's question. The range may have been merged into the one that got it.
func readIndex(ctx context.Context, r *store.Range, args *wire.Admin) (uint64, error) {
	if r.ID() != args.Range {
		return 0, errors.Newf("%w: %v has the keys of %v", base.ErrDescriptorChanged, r.ID(), args.Range)
	}
	return r.ReadIndex(ctx, args.Follower)
}

// whereabouts is as much of r's report as a caller's cache needs.
func whereabouts(r *store.Range) []wire.Report {
	st := r.Status()
	return []wire.Report{{Desc: st.Desc, Store: r.Store().ID(), Leader: st.LeaderStore(), Term: st.Term}}
}
