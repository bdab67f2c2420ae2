package spanmap_test

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/rangekit/rangekit/internal/spanmap"
	"github.com/rangekit/rangekit/rangedesc"
)

// The items are pointers to spans, so that a test can move their ends.
type item = *rangedesc.Span

func newMap() *spanmap.Map[item] { return spanmap.New(func(s item) []byte { return s.End }) }

// keyNumber returns the nth key in order. The first is empty.
func keyNumber(n int) []byte {
	if n == 0 {
		return nil
	}
	return fmt.Appendf(nil, "%04d", n)
}

// model is a map beside a sorted list of the same items, which it searches one by one.
type model struct {
	m    *spanmap.Map[item]
	list []item
}

func (m *model) set(s item) {
	m.m.Set(s.Start, s)
	m.list = slices.DeleteFunc(m.list, func(old item) bool { return bytes.Equal(old.Start, s.Start) })
	m.list = append(m.list, s)
	slices.SortFunc(m.list, func(a, b item) int { return bytes.Compare(a.Start, b.Start) })
}

func (m *model) delete(start []byte) {
	m.m.Delete(start)
	m.list = slices.DeleteFunc(m.list, func(old item) bool { return bytes.Equal(old.Start, start) })
}

// fits reports whether span overlaps no item but the one with its own start.
func (m *model) fits(span rangedesc.Span) bool {
	return !slices.ContainsFunc(m.list, func(s item) bool { return s.Overlaps(span) && !bytes.Equal(s.Start, span.Start) })
}

func (m *model) check(t *rapid.T, span rangedesc.Span) {
	var holder, before item
	var overlapping []item
	for _, s := range m.list {
		if s.Contains(span.Start) {
			holder = s
		}
		if bytes.Compare(s.Start, span.Start) < 0 {
			before = s
		}
		if s.Overlaps(span) {
			overlapping = append(overlapping, s)
		}
	}
	if got, found := m.m.Find(span.Start); got != holder || found != (holder != nil) {
		t.Fatalf("Find(%q) in %v = %v, %v", span.Start, m.list, got, found)
	}
	if got, found := m.m.Before(span.Start); got != before || found != (before != nil) {
		t.Fatalf("Before(%q) in %v = %v, %v", span.Start, m.list, got, found)
	}
	if got := m.m.Overlapping(span); !slices.Equal(got, overlapping) {
		t.Fatalf("Overlapping(%v) in %v = %v", span, m.list, got)
	}
	if got := m.m.Len(); got != len(m.list) {
		t.Fatalf("Len of %v = %d", m.list, got)
	}
}

func TestMapAndItsClonesAgreeWithALinearSearch(t *testing.T) {
	const keys = 60
	number := rapid.IntRange(0, keys)
	rapid.Check(t, func(t *rapid.T) {
		owner := &model{m: newMap()}
		for n := 0; n < keys; n += 3 { // Enough for a tree of more than one node.
			owner.set(&rangedesc.Span{Start: keyNumber(n), End: keyNumber(n + 2)})
		}
		all := []*model{owner}
		drawSpan := func(t *rapid.T) rangedesc.Span {
			start := number.Draw(t, "start")
			end := start + rapid.IntRange(1, 4).Draw(t, "width")
			if end > keys {
				end = 0
			}
			return rangedesc.Span{Start: keyNumber(start), End: keyNumber(end)}
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				if span := drawSpan(t); owner.fits(span) {
					owner.set(&span)
				}
			},
			"delete": func(t *rapid.T) { owner.delete(keyNumber(number.Draw(t, "start"))) },
			"move an end": func(t *rapid.T) {
				span := drawSpan(t)
				i := slices.IndexFunc(owner.list, func(s item) bool { return bytes.Equal(s.Start, span.Start) })
				clashes := slices.ContainsFunc(all, func(m *model) bool { return !m.fits(span) }) // Clones share the item.
				if i >= 0 && !clashes {
					owner.list[i].End = span.End
				}
			},
			"clone": func(*rapid.T) { all = append(all, &model{m: owner.m.Clone(), list: slices.Clone(owner.list)}) },
			"": func(t *rapid.T) {
				span := rangedesc.Span{Start: keyNumber(number.Draw(t, "from")), End: keyNumber(number.Draw(t, "to"))}
				for _, m := range all {
					m.check(t, span)
				}
			},
		})
	})
}

func filled(items int) *spanmap.Map[item] {
	m := newMap()
	for n := range items {
		m.Set(keyNumber(n), &rangedesc.Span{Start: keyNumber(n), End: keyNumber(n + 1)})
	}
	return m
}

func TestCloneIsSearchedWhileItsOwnerChanges(t *testing.T) {
	const items = 500
	owner := filled(items)
	clone := owner.Clone()
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for n := range items {
				if _, found := clone.Find(keyNumber(n)); !found {
					t.Errorf("the clone lost item %d", n)
				}
			}
		})
	}
	for n := range items {
		owner.Delete(keyNumber(n))
	}
	readers.Wait()
}

func TestFindDoesNotAllocate(t *testing.T) {
	m, key := filled(500), keyNumber(123)
	if n := testing.AllocsPerRun(100, func() { m.Find(key) }); n != 0 {
		t.Errorf("Find made %v allocations", n)
	}
}
