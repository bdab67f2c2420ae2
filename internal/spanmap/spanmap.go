// Package spanmap indexes items by the spans of keys that they hold.
package spanmap

import (
	"bytes"
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/rangekit/rangekit/rangedesc"
)

// degree is low because the first change after a Clone copies every B-tree node
// on its path.
const degree = 4

// Map holds items in the order of their start keys.
//
// An item's start is fixed when it is Set. Its end is read from the item at each
// search, so it may change without the map being told. The caller keeps the spans
// from overlapping. If two do, the one that starts later hides the rest of the other.
//
// Any number of goroutines may search a Map that nobody changes. Set, Delete and
// Clone all count as changes. So one owner makes those calls, and publishes
// clones for other goroutines to search without a lock.
type Map[V any] struct {
	tree *btree.BTreeG[entry[V]]
	end  func(V) []byte
}

type entry[V any] struct {
	start []byte
	item  V
}

// New returns an empty map. end returns the key at which an item now ends, or an
// empty key for the end of the key space. It runs on the goroutine that searches.
func New[V any](end func(V) []byte) *Map[V] {
	less := func(a, b entry[V]) bool { return bytes.Compare(a.start, b.start) < 0 }
	return &Map[V]{tree: btree.NewG(degree, less), end: end}
}

// Clone returns a copy in constant time. Neither map sees the other's later calls
// of Set and Delete. The items themselves are shared.
func (m *Map[V]) Clone() *Map[V] { return &Map[V]{tree: m.tree.Clone(), end: m.end} }

// Len returns the number of items.
func (m *Map[V]) Len() int { return m.tree.Len() }

// Set adds item, in place of any with the same start. The map keeps start, so the
// caller must not change its bytes.
func (m *Map[V]) Set(start []byte, item V) {
	m.tree.ReplaceOrInsert(entry[V]{start: start, item: item})
}

// Delete removes the item that starts at start, if there is one.
func (m *Map[V]) Delete(start []byte) { m.tree.Delete(entry[V]{start: start}) }

// Find returns the item that holds key. It does not allocate.
func (m *Map[V]) Find(key []byte) (item V, found bool) {
	e, found := m.find(key)
	return e.item, found
}

func (m *Map[V]) find(key []byte) (holder entry[V], found bool) {
	m.tree.DescendLessOrEqual(entry[V]{start: key}, func(e entry[V]) bool {
		span := rangedesc.Span{Start: e.start, End: m.end(e.item)}
		if span.EndsAfter(key) {
			holder, found = e, true
		}
		return false
	})
	return holder, found
}

// Before returns the last item that starts strictly before key, wherever it ends.
func (m *Map[V]) Before(key []byte) (item V, found bool) {
	m.tree.DescendLessOrEqual(entry[V]{start: key}, func(e entry[V]) bool {
		if bytes.Equal(e.start, key) {
			return true
		}
		item, found = e.item, true
		return false
	})
	return item, found
}

// Overlapping returns the items that share a key with span, in key order. The
// slice is the caller's, who may change the map while ranging over it.
func (m *Map[V]) Overlapping(span rangedesc.Span) []V { return slices.Collect(m.Ascend(span)) }

// Ascend yields the same items one by one. The map must not change meanwhile.
func (m *Map[V]) Ascend(span rangedesc.Span) iter.Seq[V] {
	return func(yield func(V) bool) {
		if span.IsEmpty() {
			return
		}
		from := span.Start
		if first, found := m.find(span.Start); found {
			from = first.start
		}
		m.tree.AscendGreaterOrEqual(entry[V]{start: from}, func(e entry[V]) bool { return span.EndsAfter(e.start) && yield(e.item) })
	}
}
