package route

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Request sends req to the leader of the range that holds req.Span.Start, or where its Mode
// says, under the deadline of a request. The router writes to req until it returns.
func (r *Router) Request(ctx context.Context, req *wire.Request) (wire.Response, error) {
	ctx, cancel := r.deadlines.bound(ctx)
	defer cancel()
	if req.Kind == wire.KindWrite {
		r.writes.Add(1)
		defer r.endWrite()
	}
	if r.OnRequest == nil {
		return r.send(ctx, req)
	}
	began := time.Now()
	resp, err := r.send(ctx, req)
	r.OnRequest(req.Kind, time.Since(began), err)
	return resp, err
}

// send tries to reach the leader until ctx, which must have a deadline, ends.
func (r *Router) send(ctx context.Context, req *wire.Request) (wire.Response, error) {
	if r.closed.Load() {
		return wire.Response{}, r.errClosed()
	}
	var last error  // Of the last try.
	var doubt error // Of the last try that may have taken effect.
	for try := range callBackoff().Attempts(ctx) {
		resp, err := r.try(ctx, req, try)
		if err == nil {
			return resp, nil
		}
		if !mayRetry(callLeader, req, err) {
			return resp, r.finalError(err, doubt)
		}
		last = err
		if errors.Is(err, base.ErrAmbiguous) && changes(req) {
			doubt = err
			if req.Admin != nil {
				req.Admin.Resent = true
			}
		}
		if r.closed.Load() {
			return wire.Response{}, giveUp(r.errClosed(), nil, doubt)
		}
	}
	return wire.Response{}, giveUp(ctx.Err(), last, doubt)
}

// try sends req once, to the store that the cache takes for the leader, or to the nearest. If
// that store cannot serve it, the cache is left pointing at a likelier one.
func (r *Router) try(ctx context.Context, req *wire.Request, try int) (wire.Response, error) {
	key := req.Span.Start
	e := r.cache.get(key)
	if e == nil && req.Mode != wire.FromLeader {
		r.lookNearby(ctx, key)
		e = r.cache.get(key)
	}
	// Once every replica has been tried, the descriptor itself may be stale.
	if e == nil || try > 0 && try%(len(e.desc.Replicas)+1) == 0 {
		firstDoubt := e != nil && try == len(e.desc.Replicas)+1
		if !firstDoubt || !r.askIndex(ctx, key, e) {
			r.lookUp(ctx, key, try > 0)
		}
		e = r.cache.get(key)
	}
	if e == nil {
		return wire.Response{}, errNoHolder(key)
	}
	req.Store = rangedesc.StoreID(e.target.Load())
	if req.Mode != wire.FromLeader {
		req.Store, req.Generation = r.nearest(e, req.Mode), e.desc.Generation
	}
	target, _ := e.desc.OnStore(req.Store)
	resp, err := r.callNode(ctx, target.NodeID, req)
	if req.Mode != wire.FromLeader || err != nil {
		r.learn(resp.Reports) // The store has a newer descriptor.
	}
	if err != nil && req.Mode != wire.FromLeader {
		e.noteFailure(req, err)
	}
	if err != nil && unserved(err) {
		if redirect, ok := errs.As[*base.NotLeaderError](err); ok && redirect.Leader != req.Store {
			r.cache.learn(redirect.Desc, redirect.Leader)
			e = r.cache.get(key) // A newer descriptor with no leader must not lead straight back to this store.
		}
		e.pass(req.Store)
	}
	return resp, err
}

func errNoHolder(key []byte) error {
	return errs.Mark(errs.Errorf("no node that answers holds %s", rangedesc.FormatKey(key)), base.ErrUnreachable)
}

// finalError is what the caller gets for a try that may not be repeated. doubt is
// the error of an earlier try that may have taken effect, or nil.
func (r *Router) finalError(err, doubt error) error {
	switch ambiguous := errors.Is(err, base.ErrAmbiguous); {
	case ambiguous && r.closed.Load():
		return giveUp(r.errClosed(), nil, err)
	case !ambiguous && doubt != nil && errors.IsAny(err, base.ErrUnavailable, context.Canceled, context.DeadlineExceeded):
		// These say nothing of the earlier try. Any other answer settles it.
		return errs.Mark(errs.Wrapf(err, "%v, and then", doubt), base.ErrAmbiguous)
	default:
		return err
	}
}

// Replica sends req to one replica, until that has it or ctx ends.
func (r *Router) Replica(ctx context.Context, to rangedesc.Replica, req wire.Request) (wire.Response, error) {
	req.Store = to.StoreID
	last := errNoTry
	for range callBackoff().Attempts(ctx) {
		resp, err := r.callNode(ctx, to.NodeID, &req)
		if !mayRetry(callReplica, &req, err) {
			return resp, err
		}
		if r.closed.Load() {
			return resp, r.errClosed()
		}
		last = err
	}
	return wire.Response{}, giveUp(ctx.Err(), last, nil)
}

// Node makes one call to a node. ctx must have a deadline.
func (r *Router) Node(ctx context.Context, node rangedesc.NodeID, req *wire.Request) (wire.Response, error) {
	return r.callNode(ctx, node, req)
}
