package route

import (
	"context"

	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Recall returns the ranges of a survey of span, with those in its gaps that the index or this router
// remembers. No replica vouches for the latter, so their reports have only a descriptor. unknown is
// what is left of the gaps.
func (r *Router) Recall(ctx context.Context, s Survey, span rangedesc.Span) (reports []wire.Report, unknown []rangedesc.Span) {
	if len(s.Gaps) == 0 {
		return s.Ranges, nil
	}
	spans := make([]rangedesc.Span, len(s.Ranges))
	t := newTiling()
	for i := range s.Ranges {
		spans[i] = s.Ranges[i].Desc.Span
		t.add(&s.Ranges[i])
	}
	answered := spanset.Of(spans...)
	take := func(resp wire.Response) (enough bool) {
		for _, report := range resp.Reports {
			if len(answered.Overlapping(report.Desc.Span)) == 0 {
				t.add(&wire.Report{Desc: report.Desc})
			}
		}
		return false
	}
	gaps := spanset.Set(s.Gaps).Hull()
	for rest := &gaps; rest != nil; {
		own := r.Remembered(*rest)
		take(own)
		rest = own.Rest
	}
	r.askPages(ctx, r.directory.IndexNodes(), wire.Request{Kind: wire.KindRecall, Span: gaps}, take)
	return t.within(span)
}

// Remembered answers a KindRecall.
func (r *Router) Remembered(span rangedesc.Span) (resp wire.Response) {
	size := 0
	for p := range r.cache.published.Load().Ascend(span) {
		if size >= indexPageBytes {
			resp.Rest = &rangedesc.Span{Start: p.span.Start, End: span.End}
			break
		}
		if p.span.Equal(p.desc.Span) { // Otherwise a newer range has taken a part of it.
			resp.Reports = append(resp.Reports, wire.Report{Desc: p.desc})
			size += p.desc.Size()
		}
	}
	return resp
}
