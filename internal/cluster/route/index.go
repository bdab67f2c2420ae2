package route

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// The index of ranges is the caches of a few nodes, to which every leader publishes its descriptor.
// Nothing waits for it or depends on it.

const (
	// indexPatience is how long a miss waits for the index before it asks every node.
	indexPatience = 300 * time.Millisecond
	// A miss asks for indexPageGrowth times as many ranges as were news in the last answer. So a caller that
	// lacks one range pays little, and one that lacks many soon has them all.
	leastIndexPage, indexPageGrowth, mostIndexPage = 16, 8, 4096
	indexPageBytes                                 = 1 << 20
)

// indexAsker has a router's misses take turns, since the answer to one is likely to cover the next.
type indexAsker struct {
	turn chan struct{} // Holding it guards the rest.
	page int
	// shunned is the last node that failed to answer, which is not asked again before shunnedUntil.
	shunned      rangedesc.NodeID
	shunnedUntil time.Time
}

func newIndexAsker() indexAsker {
	return indexAsker{turn: make(chan struct{}, 1), page: leastIndexPage}
}

// askIndex fills the cache around key from one node. stale is the entry that the caller has
// for key, or nil. It reports whether the cache now has another. ctx must have a deadline.
func (r *Router) askIndex(ctx context.Context, key []byte, stale *entry) bool {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(indexPatience, time.Until(deadline)/2))
	defer cancel()
	select {
	case r.index.turn <- struct{}{}:
		defer func() { <-r.index.turn }()
	case <-ctx.Done():
		return false
	}
	node, found := r.nearestIndexNode()
	if found && r.cache.get(key) == stale {
		req := wire.Request{Kind: wire.KindIndex, Admin: &wire.Admin{Keys: [][]byte{key}, Limit: int32(r.index.page)}}
		if stale == nil {
			req.Span = r.cache.gap(key)
		}
		resp, err := r.callNode(ctx, node, &req)
		if err != nil { // The caller asks all.
			r.index.shunned, r.index.shunnedUntil = node, time.Now().Add(shunFor)
		}
		news := r.cache.learnAll(resp.Reports)
		r.index.page = min(max(news*indexPageGrowth, leastIndexPage), mostIndexPage)
	}
	return r.cache.get(key) != stale
}

// nearestIndexNode passes over those that the router has been failing to reach. The caller has the turn.
func (r *Router) nearestIndexNode() (_ rangedesc.NodeID, found bool) {
	nodes := slices.DeleteFunc(r.directory.IndexNodes(), func(node wire.NodeInfo) bool {
		shunned := node.Node == r.index.shunned && time.Now().Before(r.index.shunnedUntil)
		return shunned || r.caller.Reach(targetOf(node)) == transport.Failing
	})
	if len(nodes) == 0 {
		return 0, false
	}
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return slices.MaxFunc(nodes, func(a, b wire.NodeInfo) int { return r.nearness(a) - r.nearness(b) }).Node, true
}

// AddToIndex answers a KindPublish.
func (r *Router) AddToIndex(reports []wire.Report) { r.learn(reports) }

// Index answers a KindIndex. It leaves out a range whose leader was on a store that is no longer live.
func (r *Router) Index(span rangedesc.Span, key []byte, limit int) (reports []wire.Report) {
	parts := []rangedesc.Span{{Start: key, End: span.End}}
	if len(key) > 0 {
		parts = append(parts, rangedesc.Span{Start: span.Start, End: key})
	}
	size, pieces := 0, r.cache.published.Load()
	for _, part := range parts {
		for p := range pieces.Ascend(part) {
			if len(reports) >= min(limit, mostIndexPage) || size >= indexPageBytes {
				return reports
			}
			leader := rangedesc.StoreID(p.target.Load())
			if store, _, _ := r.directory.Store(leader); store.Live {
				reports = append(reports, wire.Report{Desc: p.desc, Leader: leader})
				size += p.desc.Size()
			}
		}
	}
	return reports
}
