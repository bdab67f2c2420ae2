package route

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/rangekit/rangekit/internal/wire"
)

// LoadHistory returns what the nodes remember of their load, in order of time and then of key. A node
// of protocol 1 remembers none.
func (r *Router) LoadHistory(ctx context.Context) (samples []wire.LoadSample, err error) {
	if r.closed.Load() {
		return nil, r.errClosed()
	}
	r.refresh(ctx)
	answered := false
	r.AskAll(ctx, wire.Request{Kind: wire.KindHeat}, func(resp wire.Response) bool {
		answered = true
		samples = append(samples, resp.Samples...)
		return false
	})
	if !answered || ctx.Err() != nil {
		return nil, errNoAnswer(ctx)
	}
	slices.SortFunc(samples, func(a, b wire.LoadSample) int {
		return cmp.Or(cmp.Compare(a.Minute, b.Minute), bytes.Compare(a.Span.Start, b.Span.Start))
	})
	return samples, nil
}
