// Package route takes requests to the leaders of their ranges, and tries again
// wherever that is safe. It serves nodes and dialled clients alike.
//
// There is no index of ranges. A replica checks each request against its own
// descriptor and answers a stale one with what it knows, and on a miss every
// node is asked. So stale routing costs a retry, never a wrong answer.
package route

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

const (
	// RequestTimeout bounds a request whose context has no deadline.
	RequestTimeout = 20 * time.Second
	// maxRequestTimeout bounds any request, so that its last try comes well
	// before its ID can have expired.
	maxRequestTimeout = base.IDRetention / 2
	// leaveTimeout bounds a closing node's wait for its own client's writes.
	leaveTimeout = 2 * time.Second
)

// Local is the node that a router is part of.
type Local interface {
	Call(ctx context.Context, req *wire.Request) (wire.Response, error)
}

// Router sends requests. It is safe for concurrent use.
type Router struct {
	directory *cluster.Directory
	caller    *transport.Caller
	seeds     []string
	self      rangedesc.NodeID
	local     Local // Nil in a dialled client.
	cache     *cache
	deadlines deadlines
	closed    atomic.Bool
	failure   atomic.Pointer[error] // Why its node closed by itself, if it did.
	writes    atomic.Int64          // Under way.
	quiet     base.Bell             // Rung when the last of them ends, once closed.
}

// New returns a router for a node, or with no local, for a client. seeds are
// addresses to ask when the directory does not help.
func New(net transport.Network, self transport.Identity, directory *cluster.Directory, seeds []string, local Local) *Router {
	return &Router{
		directory: directory, caller: transport.NewCaller(net, self), seeds: seeds,
		self: directory.Hello().From, local: local, cache: newCache(), quiet: base.NewBell(),
	}
}

// Directory returns the router's directory.
func (r *Router) Directory() *cluster.Directory { return r.directory }

// Leave turns new calls away, and gives the writes under way a moment to learn
// their outcome, which Close would leave in doubt.
func (r *Router) Leave() {
	r.closed.Store(true)
	for late := time.After(leaveTimeout); r.writes.Load() > 0; {
		select {
		case <-r.quiet:
		case <-late:
			return
		}
	}
}

func (r *Router) endWrite() {
	if r.writes.Add(-1) == 0 && r.closed.Load() {
		r.quiet.Ring()
	}
}

// Close ends the router's connections. Calls then fail with ErrClosed.
func (r *Router) Close() {
	r.closed.Store(true)
	r.caller.Close()
}

// Fail has calls say why the node is closing by itself.
func (r *Router) Fail(why error) {
	r.failure.Store(&why)
	r.closed.Store(true)
}

func (r *Router) errClosed() error {
	if why := r.failure.Load(); why != nil {
		return errs.Mark(errors.Wrap(*why, "the node has closed"), base.ErrClosed)
	}
	return errors.Newf("the client or its node is %w", base.ErrClosed)
}

// bound gives ctx the deadline of a request.
func bound(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, has := ctx.Deadline()
	switch {
	case !has:
		return context.WithTimeout(ctx, RequestTimeout)
	case time.Until(deadline) > maxRequestTimeout:
		return context.WithTimeout(ctx, maxRequestTimeout)
	default:
		return ctx, func() {}
	}
}

// pause waits before the next try. The first few follow at once, since a
// redirect usually leads straight to the leader.
func pause(ctx context.Context, try int) error {
	const atOnce = 3
	if try <= atOnce {
		return ctx.Err()
	}
	return retry.Options{InitialBackoff: time.Millisecond, MaxBackoff: 200 * time.Millisecond}.Wait(ctx, try-atOnce)
}

func (r *Router) callNode(ctx context.Context, node rangedesc.NodeID, req *wire.Request) (wire.Response, error) {
	if node == r.self && r.local != nil {
		return r.local.Call(ctx, req)
	}
	// A call to a node that is cut off would hang, and leave a write in doubt. A
	// client's word on who is live is too old to go by.
	info, known := r.directory.Node(node)
	if !known || r.local != nil && !info.Live {
		return wire.Response{}, errors.Newf("%w: %v is not live", base.ErrUnreachable, node)
	}
	return r.caller.Call(ctx, transport.Target{Node: node, Addr: info.Addr}, req)
}

// Request sends req to the leader of the range that holds req.Span.Start, under
// the deadline of a request.
func (r *Router) Request(ctx context.Context, req *wire.Request) (wire.Response, error) {
	if ctx.Done() == nil {
		ctx = r.deadlines.next()
	} else {
		var cancel context.CancelFunc
		ctx, cancel = bound(ctx)
		defer cancel()
	}
	if req.Kind == wire.KindWrite {
		r.writes.Add(1)
		defer r.endWrite()
	}
	return r.send(ctx, req)
}

// send tries until ctx, which must have a deadline, ends. It repeats a request
// that may have run only if running twice is the same as once.
func (r *Router) send(ctx context.Context, req *wire.Request) (wire.Response, error) {
	var last, doubt error
	for try := 0; ; try++ {
		if r.closed.Load() {
			return wire.Response{}, giveUp(r.errClosed(), nil, doubt)
		} else if err := pause(ctx, try); err != nil {
			return wire.Response{}, giveUp(err, last, doubt)
		}
		e := r.cache.get(req.Span.Start)
		if e == nil || try > 0 && try%(len(e.desc.Replicas)+1) == 0 {
			r.lookUp(ctx, req.Span.Start, try > 0)
			if e = r.cache.get(req.Span.Start); e == nil {
				last = errors.Newf("no node that answers holds %s", rangedesc.FormatKey(req.Span.Start))
				continue
			}
		}
		req.Store = rangedesc.StoreID(e.target.Load())
		target, _ := e.desc.OnStore(req.Store)
		resp, err := r.callNode(ctx, target.NodeID, req)
		if err == nil {
			return resp, nil
		}

		ambiguous := errors.Is(err, base.ErrAmbiguous)
		if !ambiguous && !misdirected(err) {
			if doubt != nil && errors.IsAny(err, base.ErrUnavailable, context.Canceled, context.DeadlineExceeded) {
				err = errs.Mark(errors.Wrapf(err, "%v, and then", doubt), base.ErrAmbiguous)
			}
			return resp, err
		}
		e.pass(req.Store)
		if redirect, ok := errs.As[*base.NotLeaderError](err); ok && redirect.Leader != req.Store {
			r.cache.learn(redirect.Desc, redirect.Leader)
		}
		if last = err; ambiguous && changes(req) {
			if req.Kind == wire.KindWrite && len(req.ID) == 0 || errors.IsAny(err, base.ErrHalt, base.ErrDescriptorChanged) {
				if r.closed.Load() {
					err = giveUp(r.errClosed(), nil, err)
				}
				return resp, err
			}
			doubt = err
			if req.Admin != nil {
				req.Admin.Resent = true
			}
		}
	}
}

// misdirected reports whether another replica might take a request that did not
// run. A connection is refused when an old address leads to another cluster, but
// a call that one node refuses as invalid, all will.
func misdirected(err error) bool {
	return base.Bounced(err) || errors.Is(err, base.ErrRefused) && !errors.Is(err, base.ErrInvalidRequest)
}

// changes reports whether req leaves anything behind that a caller could see.
func changes(req *wire.Request) bool {
	return req.Kind == wire.KindWrite || req.Kind == wire.KindTxn || req.Kind.Operation() || req.Admin != nil && req.Admin.Record != nil
}

// giveUp is the error of a request that stopped because of why. last is the
// error of its last try, and doubt that of a try that may have taken effect.
func giveUp(why, last, doubt error) error {
	switch {
	case doubt != nil:
		return errs.Mark(errors.Wrapf(why, "%v; gave up", doubt), base.ErrAmbiguous)
	case last == nil || errors.Is(why, context.Canceled):
		return why
	default:
		return errs.Classify(base.ErrUnavailable, errors.Newf("%w; the last try: %v", why, last))
	}
}

// Replica sends req to one replica, until that has it or ctx ends.
func (r *Router) Replica(ctx context.Context, to rangedesc.Replica, req wire.Request) (wire.Response, error) {
	req.Store = to.StoreID
	for try := 1; ; try++ {
		resp, err := r.callNode(ctx, to.NodeID, &req)
		if !base.Bounced(err) && !errors.Is(err, base.ErrAmbiguous) {
			return resp, err
		} else if r.closed.Load() {
			return resp, r.errClosed()
		} else if why := pause(ctx, try); why != nil {
			return resp, giveUp(why, err, nil)
		}
	}
}
