// Package spanset holds sets of keys as spans.
package spanset

import (
	"bytes"
	"slices"
	"sort"

	"github.com/rangekit/rangekit/rangedesc"
)

// Set is spans in key order. None is empty, and no two overlap or touch. Its methods do not
// change it, and their results may share its memory.
type Set []rangedesc.Span

// Of returns the keys of spans. It takes the slice over.
func Of(spans ...rangedesc.Span) Set {
	slices.SortFunc(spans, func(a, b rangedesc.Span) int { return bytes.Compare(a.Start, b.Start) })
	set := Set(spans[:0])
	for _, next := range spans {
		last := len(set) - 1
		switch {
		case next.IsEmpty():
		case last >= 0 && (set[last].EndsAfter(next.Start) || bytes.Equal(set[last].End, next.Start)):
			set[last] = hull(set[last], next)
		default:
			set = append(set, next)
		}
	}
	return set
}

// hull returns the least span that covers both.
func hull(a, b rangedesc.Span) rangedesc.Span {
	if bytes.Compare(b.Start, a.Start) < 0 {
		a.Start = b.Start
	}
	if len(a.End) > 0 && b.EndsAfter(a.End) {
		a.End = b.End
	}
	return a
}

// Hull returns the least span that covers s, which must not be empty.
func (s Set) Hull() rangedesc.Span { return rangedesc.Span{Start: s[0].Start, End: s[len(s)-1].End} }

// Overlapping returns those of its spans that share a key with span, whole.
func (s Set) Overlapping(span rangedesc.Span) Set {
	s = s[sort.Search(len(s), func(i int) bool { return s[i].EndsAfter(span.Start) }):]
	return s[:sort.Search(len(s), func(i int) bool { return !span.EndsAfter(s[i].Start) })]
}

// After returns those of its spans that end after span does.
func (s Set) After(span rangedesc.Span) Set {
	if len(span.End) == 0 {
		return nil
	}
	return s.Overlapping(rangedesc.Span{Start: span.End})
}

// Intersect returns the keys that both have.
func (s Set) Intersect(other Set) (both Set) {
	for _, span := range s {
		for _, o := range other.Overlapping(span) {
			both = append(both, span.Intersect(o))
		}
	}
	return both
}

// Minus returns the keys of s that other lacks.
func (s Set) Minus(other Set) (left Set) {
	for _, rest := range s {
		more := true
		for _, o := range other.Overlapping(rest) {
			if bytes.Compare(rest.Start, o.Start) < 0 {
				left = append(left, rangedesc.Span{Start: rest.Start, End: o.Start})
			}
			rest, more = rest.After(o)
		}
		if more {
			left = append(left, rest)
		}
	}
	return left
}
