package route

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/rangekit/rangekit/rangedesc"
)

// cache maps keys to the newest descriptor seen for them. A new descriptor takes
// only its own span from an old one: what is left still names a likely store.
// Reading takes no lock.
type cache struct {
	mu        sync.Mutex
	tree      *btree.BTreeG[piece]
	published atomic.Pointer[btree.BTreeG[piece]]
}

type piece struct {
	span rangedesc.Span
	*entry
}

type entry struct {
	desc   rangedesc.Descriptor
	target atomic.Int32 // The store to try next: the leader, if it is known.
}

func newCache() *cache {
	const degree = 4 // Low, since each change copies the nodes on its path.
	c := &cache{tree: btree.NewG(degree, func(a, b piece) bool { return bytes.Compare(a.span.Start, b.span.Start) < 0 })}
	c.published.Store(c.tree.Clone())
	return c
}

func (c *cache) get(key []byte) *entry { return find(c.published.Load(), key).entry }

func find(tree *btree.BTreeG[piece], key []byte) (found piece) {
	tree.DescendLessOrEqual(piece{span: rangedesc.Span{Start: key}}, func(p piece) bool {
		if p.span.EndsAfter(key) {
			found = p
		}
		return false
	})
	return found
}

func overlapping(tree *btree.BTreeG[piece], span rangedesc.Span) (found []piece) {
	from := piece{span: span}
	if first := find(tree, span.Start); first.entry != nil {
		from = first
	}
	tree.AscendGreaterOrEqual(from, func(p piece) bool {
		within := span.EndsAfter(p.span.Start)
		if within {
			found = append(found, p)
		}
		return within
	})
	return found
}

// learn takes a descriptor and its leader, which may be zero.
func (c *cache) learn(desc rangedesc.Descriptor, leader rangedesc.StoreID) {
	if e := c.get(desc.Span.Start); e != nil && e.desc.RangeID == desc.RangeID && e.desc.Generation == desc.Generation {
		if _, member := e.desc.OnStore(leader); member {
			e.target.Store(int32(leader))
		}
		return
	}
	if desc.Validate() != nil {
		return
	}
	e := &entry{desc: desc.Clone()}
	e.target.Store(int32(cmp.Or(leader, desc.Replicas[0].StoreID)))
	span := e.desc.Span

	c.mu.Lock()
	defer c.mu.Unlock()
	var newer []piece
	for _, p := range overlapping(c.tree, span) {
		if p.desc.Generation >= desc.Generation {
			newer = append(newer, p)
		}
	}
	c.put(piece{span, e})
	for _, p := range newer {
		c.put(p)
	}
	c.published.Store(c.tree.Clone())
}

// put gives p its span, and trims whatever had it.
func (c *cache) put(p piece) {
	for _, old := range overlapping(c.tree, p.span) {
		c.tree.Delete(old)
		if bytes.Compare(old.span.Start, p.span.Start) < 0 {
			c.tree.ReplaceOrInsert(piece{rangedesc.Span{Start: old.span.Start, End: p.span.Start}, old.entry})
		}
		if rest, ok := old.span.After(p.span); ok {
			c.tree.ReplaceOrInsert(piece{rest, old.entry})
		}
	}
	c.tree.ReplaceOrInsert(p)
}

// pass moves on from a store that could not serve, unless another request has.
func (e *entry) pass(tried rangedesc.StoreID) {
	replicas := e.desc.Replicas
	i := slices.IndexFunc(replicas, func(r rangedesc.Replica) bool { return r.StoreID == tried })
	e.target.CompareAndSwap(int32(tried), int32(replicas[(i+1)%len(replicas)].StoreID))
}
