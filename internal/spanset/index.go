package spanset

import (
	"bytes"
	"cmp"
	"math/rand/v2"

	"github.com/rangekit/rangekit/rangedesc"
)

// Index finds the items whose spans overlap a set. Their spans may overlap each other. It is
// a treap in order of start, in which each item knows how far its subtree reaches. The zero
// value is empty.
type Index[V any] struct {
	root  *Item[V]
	added uint64
}

// Item is a value in an index.
type Item[V any] struct {
	Value V

	span        rangedesc.Span
	serial      uint64         // Orders the items that start at one key.
	priority    uint64         // No less than those of its children.
	reach       rangedesc.Span // The hull of its subtree.
	left, right *Item[V]
}

// Add adds a value with a span that is not empty.
func (x *Index[V]) Add(span rangedesc.Span, value V) *Item[V] {
	x.added++
	item := &Item[V]{Value: value, span: span, serial: x.added, priority: rand.Uint64(), reach: span}
	before, after := x.root.cut(item)
	x.root = before.join(item).join(after)
	return item
}

// Remove removes an item that Add returned.
func (x *Index[V]) Remove(item *Item[V]) {
	before, after := x.root.cut(item)
	x.root = before.join(after)
}

// Visit calls visit for each item that overlaps set, in order of start, with the spans of set that it overlaps.
func (x *Index[V]) Visit(set Set, visit func(value V, overlapped Set)) { x.root.visit(set, visit) }

func (t *Item[V]) visit(set Set, visit func(V, Set)) {
	if t == nil {
		return
	}
	set = set.Overlapping(t.reach)
	if len(set) == 0 {
		return
	}
	t.left.visit(set, visit)
	if overlapped := set.Overlapping(t.span); len(overlapped) > 0 {
		visit(t.Value, overlapped)
	}
	t.right.visit(set, visit)
}

// cut returns the items of t that sort before at, and those that sort after it.
func (t *Item[V]) cut(at *Item[V]) (before, after *Item[V]) {
	switch {
	case t == nil:
		return nil, nil
	case t == at:
		return t.left, t.right
	case cmp.Or(bytes.Compare(t.span.Start, at.span.Start), cmp.Compare(t.serial, at.serial)) < 0:
		t.right, after = t.right.cut(at)
		return t.measure(), after
	default:
		before, t.left = t.left.cut(at)
		return before, t.measure()
	}
}

// join returns the items of t and of after, which all sort after those.
func (t *Item[V]) join(after *Item[V]) *Item[V] {
	switch {
	case t == nil || after == nil:
		return cmp.Or(t, after)
	case t.priority > after.priority:
		t.right = t.right.join(after)
		return t.measure()
	default:
		after.left = t.join(after.left)
		return after.measure()
	}
}

// measure brings reach up to date with the children, and returns t.
func (t *Item[V]) measure() *Item[V] {
	t.reach = t.span
	for _, child := range [...]*Item[V]{t.left, t.right} {
		if child != nil {
			t.reach = hull(t.reach, child.reach)
		}
	}
	return t
}
