package node

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
)

// handler is the node as its server and its own router call it. It counts the requests.
type handler struct{ *Node }

// Call implements transport.Handler and route.Local.
func (h handler) Call(ctx context.Context, req *wire.Request) (wire.Response, error) {
	if h.meter == nil || h.relays(req) {
		return h.Node.Call(ctx, req)
	}
	began := time.Now()
	resp, err := h.Node.Call(ctx, req)
	h.meter.Served.Observe(req.Kind, time.Since(began), err)
	return resp, err
}
