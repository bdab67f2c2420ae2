package route

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// shunFor is how long reads from nearby pass over a replica that could not serve one.
const shunFor = 5 * time.Second

// shunned is some of a range's stores. It is read-only.
type shunned struct {
	stores []rangedesc.StoreID
	until  time.Time
}

func (e *entry) shunnedIn(mode wire.ReadMode) *atomic.Pointer[shunned] {
	if mode == wire.FromNearestStale {
		return &e.shunnedStale
	}
	return &e.shunnedFresh
}

// now returns the stores, unless s is nil or has expired.
func (s *shunned) now() []rangedesc.StoreID {
	if s == nil || time.Now().After(s.until) {
		return nil
	}
	return s.stores
}

// noteFailure shuns the store of a read from nearby, if the error says that another might do
// better. A deadline does, since the caller's may be shorter than the replica's own waits.
func (e *entry) noteFailure(req *wire.Request, err error) {
	if errors.Is(err, context.Canceled) || !unserved(err) && !errors.Is(err, context.DeadlineExceeded) {
		return
	}
	list := e.shunnedIn(req.Mode)
	if stores := list.Load().now(); !slices.Contains(stores, req.Store) {
		list.Store(&shunned{stores: append(slices.Clone(stores), req.Store), until: time.Now().Add(shunFor)})
	}
}

// nearness is greater for a node that is nearer: this one, and then by the tiers of locality that it shares.
func (r *Router) nearness(node wire.NodeInfo) int {
	const own = 1 << 16
	if node.Node == r.self {
		return own
	}
	return placement.SharedTiers(r.Locality, node.Locality)
}

// nearest returns the store for a read from nearby. The leader's wins a tie, since it need ask
// nobody for an index, and it stands in once all are shunned.
func (r *Router) nearest(e *entry, mode wire.ReadMode) rangedesc.StoreID {
	leader, shunned := rangedesc.StoreID(e.target.Load()), e.shunnedIn(mode).Load().now()
	best, most := leader, -1
	for _, replica := range e.desc.Replicas {
		node, _ := r.directory.Node(replica.NodeID)
		dead := r.local != nil && !node.Live // A client's word on that is too old to go by.
		if dead || replica.Type == rangedesc.Learner || slices.Contains(shunned, replica.StoreID) {
			continue
		}
		if nearness := r.nearness(node); nearness > most || nearness == most && replica.StoreID == leader {
			best, most = replica.StoreID, nearness
		}
	}
	return best
}

// lookNearby fills the cache for key from the first node that holds it. It asks the nearest first,
// and none that shares no tier of locality with the caller.
func (r *Router) lookNearby(ctx context.Context, key []byte) {
	const patience = 500 * time.Millisecond // For each ring of nodes, of which some may be down.
	req := wire.Request{Kind: wire.KindLookup, Admin: &wire.Admin{Keys: [][]byte{key}}}
	nodes := r.directory.Snapshot().Nodes
	slices.SortFunc(nodes, func(a, b wire.NodeInfo) int { return r.nearness(b) - r.nearness(a) })
	for len(nodes) > 0 && r.nearness(nodes[0]) > 0 && r.cache.get(key) == nil {
		n := 1
		for n < len(nodes) && r.nearness(nodes[n]) == r.nearness(nodes[0]) {
			n++
		}
		ring, cancel := context.WithTimeout(ctx, patience)
		r.ask(ring, nodes[:n], req, func(resp wire.Response) bool {
			r.learn(resp.Reports)
			return len(resp.Reports) > 0
		})
		cancel()
		nodes = nodes[n:]
	}
}

// Locate returns the span of the range that holds key, as far as the router knows.
func (r *Router) Locate(ctx context.Context, key []byte) (rangedesc.Span, error) {
	if err := base.CheckSpan(rangedesc.Span{Start: key}); err != nil {
		return rangedesc.Span{}, err
	}
	if p, known := r.cache.find(key); known {
		return p.span.Clone(), r.Err()
	}
	ctx, cancel := bound(ctx)
	defer cancel()
	r.lookNearby(ctx, key)
	for try := range callBackoff().Attempts(ctx) {
		if err := r.Err(); err != nil {
			return rangedesc.Span{}, err
		}
		if r.cache.get(key) == nil {
			r.lookUp(ctx, key, try > 0)
		}
		if p, known := r.cache.find(key); known {
			return p.span.Clone(), nil
		}
	}
	return rangedesc.Span{}, giveUp(ctx.Err(), errNoHolder(key), nil)
}
