package route

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// detourAfter is how long a dial may take before calls stop waiting for it, if another node could pass them on.
const detourAfter = 500 * time.Millisecond

func targetOf(node wire.NodeInfo) transport.Target {
	return transport.Target{Node: node.Node, Addr: node.Addr}
}

// callNode makes one call, in this process if the node is the router's own. If the node cannot
// be reached, the call goes through one that says that it can reach it.
func (r *Router) callNode(ctx context.Context, node rangedesc.NodeID, req *wire.Request) (wire.Response, error) {
	if node == r.self && r.local != nil {
		return r.local.Call(ctx, req)
	}
	target, err := r.direct(node)
	if err == nil && r.caller.Reach(target) == transport.Open {
		return r.caller.Call(ctx, target, req)
	}
	relay, found := r.relayTo(node)
	if err == nil && found {
		err = r.connect(ctx, target)
	}
	if err == nil {
		return r.caller.Call(ctx, target, req)
	}
	if !found || !errors.IsAny(err, base.ErrUnreachable, base.ErrExpired) || ctx.Err() != nil {
		return wire.Response{}, err
	}
	onward := *req
	onward.Onward = node
	return r.caller.Call(ctx, relay, &onward)
}

// Relay passes another's request on to req.Onward. It takes no detour itself.
func (r *Router) Relay(ctx context.Context, req *wire.Request) (wire.Response, error) {
	target, err := r.direct(req.Onward)
	if err != nil {
		return wire.Response{}, err
	}
	last := *req
	last.Onward = 0
	return r.caller.Call(ctx, target, &last)
}

// direct returns where to call a node. A call to one that is cut off would hang, and leave a
// write in doubt. A client's word on who is live is too old to go by.
func (r *Router) direct(node rangedesc.NodeID) (transport.Target, error) {
	info, known := r.directory.Node(node)
	if !known || r.local != nil && !info.Live {
		return transport.Target{}, errors.Newf("%w: %v is not live", base.ErrUnreachable, node)
	}
	return targetOf(info), nil
}

// connect waits a moment for the way to a target to open, unless that has been failing. The
// dial goes on either way, so calls go straight there again as soon as they can.
func (r *Router) connect(ctx context.Context, target transport.Target) error {
	wait := detourAfter - r.caller.Dialling(target)
	if r.caller.Reach(target) == transport.Failing {
		wait = 0
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_, err := r.caller.Greet(ctx, target)
	return err
}

// relayTo picks a node that can pass a request on, and prefers one to which the way is open.
func (r *Router) relayTo(node rangedesc.NodeID) (relay transport.Target, found bool) {
	relays := r.directory.Relays(node)
	best := transport.Failing
	for _, i := range rand.Perm(len(relays)) {
		target := targetOf(relays[i])
		if reach := r.caller.Reach(target); reach < best && (relays[i].Live || reach == transport.Open) {
			relay, best = target, reach
		}
	}
	return relay, best != transport.Failing
}
