package node

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/node/ready"
	"github.com/rangekit/rangekit/internal/wire"
)

// handler is the node as its server and its own router call it. It adds what monitoring needs.
type handler struct{ *Node }

// Call implements transport.Handler and route.Local.
func (h handler) Call(ctx context.Context, req *wire.Request) (wire.Response, error) {
	switch relayed := req.Onward != 0 && req.Onward != h.self.Node; {
	case relayed:
		return h.Node.Call(ctx, req)
	case req.Kind == wire.KindReplicas && req.Admin != nil && req.Admin.Follower != 0: // A peer's probe.
		asker, _, _ := h.monitor.Store(req.Admin.Follower)
		return h.page(ready.Relevant(h.overlapping(req.Span), asker.Node)), nil
	case h.meter == nil:
		return h.Node.Call(ctx, req)
	}
	began := time.Now()
	resp, err := h.Node.Call(ctx, req)
	h.meter.Served.Observe(req.Kind, time.Since(began), err)
	return resp, err
}
