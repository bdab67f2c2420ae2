package raftgroup

import (
	"bytes"
	"context"
	"slices"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/scatter"
)

// Leading returns the ranges that this store leads, in key order.
func (h *Host) Leading() []scatter.Range {
	var ranges []scatter.Range
	for _, w := range h.allWorkers() {
		r := w.replica()
		if r == nil {
			continue
		}
		if s := r.Status(); s.Leading {
			ranges = append(ranges, scatter.Range{Desc: s.Desc.Clone(), Leader: h.config.Store, Bytes: w.size.Load()})
		}
	}
	slices.SortFunc(ranges, func(a, b scatter.Range) int { return bytes.Compare(a.Desc.Span.Start, b.Desc.Span.Start) })
	return ranges
}

// Lookup returns the range that holds key, or replica.ErrNotLeader unless this store
// leads it. With Move, it is a store's part of a scatter.Mover.
func (h *Host) Lookup(_ context.Context, key []byte) (scatter.Range, error) {
	for _, r := range h.Leading() {
		if r.Desc.Span.Contains(key) {
			return r, nil
		}
	}
	return scatter.Range{}, errs.Errorf("%w: %v leads no range that holds %s", replica.ErrNotLeader, h.config.Store, rangedesc.FormatKey(key))
}

// Move runs learner.Relocate on a range that this store leads, expecting from's descriptor.
func (h *Host) Move(ctx context.Context, from scatter.Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error) {
	r, err := h.Replica(from.Desc.RangeID)
	if err != nil {
		return rangedesc.Descriptor{}, err
	}
	return learner.Relocate(ctx, r, &from.Desc, to, o)
}
