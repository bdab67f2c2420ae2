package route

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/rangekit/rangekit/internal/spanmap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// tiling holds reports of ranges that do not overlap. Of two that would, it keeps
// the better informed. It is not safe for concurrent use.
type tiling struct{ reports *spanmap.Map[*wire.Report] }

func newTiling() tiling {
	return tiling{spanmap.New(func(r *wire.Report) []byte { return r.Desc.Span.End })}
}

// add keeps r, unless it is malformed or overlaps a report that knows as much.
// The caller must not change r afterwards.
func (t tiling) add(r *wire.Report) {
	if r.Desc.Validate() != nil {
		return
	}
	overlapped := t.reports.Overlapping(r.Desc.Span)
	if slices.ContainsFunc(overlapped, func(old *wire.Report) bool { return compareReports(old, r) >= 0 }) {
		return
	}
	for _, old := range overlapped {
		t.reports.Delete(old.Desc.Span.Start)
	}
	t.reports.Set(r.Desc.Span.Start, r)
}

// compareReports orders two reports of overlapping ranges by how much they know.
func compareReports(a, b *wire.Report) int {
	leads := func(r *wire.Report) int {
		if r.Leader == r.Store {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(a.Desc.Generation, b.Desc.Generation), cmp.Compare(a.Term, b.Term), leads(a)-leads(b))
}

// within returns the reports that overlap span, in key order, and the gaps between them.
func (t tiling) within(span rangedesc.Span) (reports []wire.Report, gaps []rangedesc.Span) {
	rest, more := span, true // What lies beyond the reports so far, and whether anything does.
	for _, r := range t.reports.Overlapping(span) {
		if bytes.Compare(rest.Start, r.Desc.Span.Start) < 0 {
			gaps = append(gaps, rangedesc.Span{Start: rest.Start, End: r.Desc.Span.Start})
		}
		reports = append(reports, *r)
		rest, more = rest.After(r.Desc.Span)
	}
	if more {
		gaps = append(gaps, rest)
	}
	return reports, gaps
}
