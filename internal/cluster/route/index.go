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
	// A router's first miss asks for firstIndexPage ranges, and each further one for indexPageGrowth times
	// as many. So a caller with one key pays little, and one with many soon has them all.
	firstIndexPage, indexPageGrowth, mostIndexPage = 16, 8, 4096
	indexPageBytes                                 = 1 << 20
)

// indexAsker has a router's misses take turns, since the answer to one is likely to cover the next.
type indexAsker struct {
	turn chan struct{} // Holding it guards page.
	page int32
}

func newIndexAsker() indexAsker {
	return indexAsker{turn: make(chan struct{}, 1), page: firstIndexPage}
}

// askIndex fills the cache around key from one node, and reports whether it now has key.
func (r *Router) askIndex(ctx context.Context, key []byte) bool {
	ctx, cancel := context.WithTimeout(ctx, indexPatience)
	defer cancel()
	select {
	case r.index.turn <- struct{}{}:
		defer func() { <-r.index.turn }()
	case <-ctx.Done():
		return false
	}
	node, found := r.nearestIndexNode()
	if found && r.cache.get(key) == nil {
		req := wire.Request{Kind: wire.KindIndex, Span: r.cache.gap(key), Admin: &wire.Admin{Keys: [][]byte{key}, Limit: r.index.page}}
		if resp, err := r.callNode(ctx, node, &req); err == nil { // Otherwise the caller asks all.
			r.learn(resp.Reports)
			r.index.page = min(r.index.page*indexPageGrowth, mostIndexPage)
		}
	}
	return r.cache.get(key) != nil
}

// nearestIndexNode passes over those that the router has been failing to reach.
func (r *Router) nearestIndexNode() (_ rangedesc.NodeID, found bool) {
	nodes := slices.DeleteFunc(r.directory.IndexNodes(), func(node wire.NodeInfo) bool { return r.caller.Reach(targetOf(node)) == transport.Failing })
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
