package route

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rangekit/rangekit/internal/spanmap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// cache maps keys to the newest descriptor seen for them. A new descriptor takes
// only its own span from an old one: what is left still names a likely store.
// It is safe for concurrent use, and reading takes no lock.
type cache struct {
	mu     sync.Mutex
	pieces *spanmap.Map[piece] // Guarded by mu. The pieces never overlap.
	// published is a clone of pieces, which is replaced after each change.
	published atomic.Pointer[spanmap.Map[piece]]
}

// piece is a part of an entry's span that no newer descriptor has taken.
type piece struct {
	span rangedesc.Span
	*entry
}

// entry is a cached range, which all requests to it share.
type entry struct {
	desc   rangedesc.Descriptor // Valid, and never changed.
	target atomic.Int32         // The store to try next: the leader, if it is known.
	// These have the stores that have lately failed a read from nearby, or are nil. One that cannot
	// reach its leader can still serve stale reads, so each mode has its own.
	shunnedFresh, shunnedStale atomic.Pointer[shunned]
}

func newCache() *cache {
	c := &cache{pieces: spanmap.New(func(p piece) []byte { return p.span.End })}
	c.published.Store(c.pieces.Clone())
	return c
}

// get returns the entry for key, or nil.
func (c *cache) get(key []byte) *entry {
	p, _ := c.find(key)
	return p.entry
}

func (c *cache) find(key []byte) (p piece, known bool) { return c.published.Load().Find(key) }

// gap returns the keys around key that the cache knows nothing of. It must not know key.
func (c *cache) gap(key []byte) (gap rangedesc.Span) {
	pieces := c.published.Load()
	if before, found := pieces.Before(key); found {
		gap.Start = before.span.End
	}
	for after := range pieces.Ascend(rangedesc.Span{Start: key}) {
		gap.End = after.span.Start
		break
	}
	return gap
}

// learn caches a copy of desc, wherever nothing as new is cached. leader may be zero.
func (c *cache) learn(desc rangedesc.Descriptor, leader rangedesc.StoreID) {
	c.learnAll([]wire.Report{{Desc: desc, Leader: leader}})
}

// learnAll is learn for many. Publishing them together costs far less. It returns how many it lacked.
func (c *cache) learnAll(reports []wire.Report) int {
	var news []*entry
	for i := range reports {
		desc, leader := &reports[i].Desc, reports[i].Leader
		if e := c.get(desc.Span.Start); e != nil && e.desc.RangeID == desc.RangeID && e.desc.Generation == desc.Generation {
			e.follow(leader)
		} else if desc.Validate() == nil {
			e := &entry{desc: desc.Clone()}
			e.target.Store(int32(cmp.Or(leader, desc.Replicas[0].StoreID)))
			news = append(news, e)
		}
	}
	if len(news) == 0 {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range news {
		overlapped := c.pieces.Overlapping(e.desc.Span)
		c.put(piece{e.desc.Span, e})
		for _, p := range overlapped {
			if p.desc.Generation >= e.desc.Generation {
				c.put(p)
			}
		}
	}
	c.published.Store(c.pieces.Clone())
	return len(news)
}

// put gives p its span, and trims the pieces that had it. The caller holds mu.
func (c *cache) put(p piece) {
	for _, old := range c.pieces.Overlapping(p.span) {
		c.pieces.Delete(old.span.Start)
		if bytes.Compare(old.span.Start, p.span.Start) < 0 {
			left := rangedesc.Span{Start: old.span.Start, End: p.span.Start}
			c.pieces.Set(left.Start, piece{left, old.entry})
		}
		if right, ok := old.span.After(p.span); ok {
			c.pieces.Set(right.Start, piece{right, old.entry})
		}
	}
	c.pieces.Set(p.span.Start, p)
}

// follow makes a store the target, if it has a replica.
func (e *entry) follow(leader rangedesc.StoreID) {
	if _, member := e.desc.OnStore(leader); member {
		e.target.Store(int32(leader))
	}
}

// pass moves the target on from a store that could not serve, unless another
// request has already moved it.
func (e *entry) pass(tried rangedesc.StoreID) {
	replicas := e.desc.Replicas
	i := slices.IndexFunc(replicas, func(r rangedesc.Replica) bool { return r.StoreID == tried })
	e.target.CompareAndSwap(int32(tried), int32(replicas[(i+1)%len(replicas)].StoreID))
}
