// Package route takes requests to the leaders of their ranges, and tries again
// wherever that is safe. It serves nodes and dialled clients alike.
//
// The cache and the index of ranges are only hints. A replica checks each request against its own
// descriptor and answers a stale one with what it knows, and if all else fails every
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
	"github.com/rangekit/rangekit/scatter"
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

// Router sends requests. It is safe for concurrent use. It owns its connections,
// which Close ends, and shares the directory with whoever made it.
type Router struct {
	deadlines deadlines
	directory *cluster.Directory
	caller    *transport.Caller
	seeds     []string
	self      rangedesc.NodeID // Zero in a dialled client.
	local     Local            // Nil in a dialled client.
	cache     *cache
	index     indexAsker

	// Locality is where the caller is. It must be set before the first request.
	Locality string
	// OnRequest, unless it is nil, is told as each call of Request ends. It must be set before
	// the first, and must not block.
	OnRequest func(kind wire.Kind, took time.Duration, err error)

	life  context.Context // Ends on Close.
	end   context.CancelFunc
	tasks base.Tasks

	closed  atomic.Bool           // Once set, no request starts or is tried again.
	failure atomic.Pointer[error] // Why its node closed by itself, if it did. Set before closed.
	writes  atomic.Int64          // How many are under way.
	drained base.Bell             // Rung when writes falls to zero, once closed is set.
}

// New returns a router for a node, or with no local, for a client. seeds are
// addresses to ask when the directory does not help.
func New(net transport.Network, self transport.Identity, directory *cluster.Directory, seeds []string, local Local) *Router {
	life, end := context.WithCancel(context.Background())
	return &Router{
		life:      life,
		end:       end,
		directory: directory,
		caller:    transport.NewCaller(net, self),
		seeds:     seeds,
		self:      directory.Hello().From,
		local:     local,
		cache:     newCache(),
		index:     newIndexAsker(),
		drained:   base.NewBell(),
	}
}

// Directory returns the router's directory.
func (r *Router) Directory() *cluster.Directory { return r.directory }

// Hint tells the router who leads a range, from one who knows better than its cache.
func (r *Router) Hint(known scatter.Range) { r.cache.learn(known.Desc, known.Leader) }

// Go runs a task that lasts as long as the router, whose Close ends ctx and waits for it.
// It reports whether the router was still open.
func (r *Router) Go(task func(ctx context.Context)) bool {
	return r.tasks.Go(func() { task(r.life) })
}

// Done is closed by Close. Err then says why.
func (r *Router) Done() <-chan struct{} { return r.life.Done() }

// Err returns ErrClosed once the router takes no more requests, and otherwise nil.
func (r *Router) Err() error {
	if !r.closed.Load() {
		return nil
	}
	return r.errClosed()
}

// Leave turns new calls away, and gives the writes under way a moment to learn
// their outcome, which Close would leave in doubt.
func (r *Router) Leave() {
	r.closed.Store(true)
	timeout := time.After(leaveTimeout)
	for r.writes.Load() > 0 {
		select {
		case <-r.drained:
		case <-timeout:
			return
		}
	}
}

func (r *Router) endWrite() {
	left := r.writes.Add(-1)
	if left == 0 && r.closed.Load() {
		r.drained.Ring()
	}
}

// Close ends the router's connections. Calls then fail with ErrClosed.
func (r *Router) Close() {
	r.closed.Store(true)
	r.end()
	r.caller.Close()
	r.tasks.Close()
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
