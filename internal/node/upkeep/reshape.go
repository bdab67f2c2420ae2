package upkeep

import (
	"bytes"
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

// maxResultBytes is the size of its kept results at which a range is split, whatever the
// policy, well before it would refuse new request IDs.
const maxResultBytes = apply.MaxReceiptBytes / 2

func oversized(r *store.Range, maxRangeBytes int64) bool {
	return r.TotalBytes() > maxRangeBytes || r.ResultBytes() > maxResultBytes
}

// stillUnsplittable passes over a small change of size. Each write makes one, and each try reads the whole range.
func (s *rangeState) stillUnsplittable(size int64) bool {
	return s.unsplittable != 0 && max(size-s.unsplittable, s.unsplittable-size) <= s.unsplittable/16
}

// reshape returns the split or the merge that r needs, or nil. cuts are the
// policy's boundaries inside it.
func (p *planner) reshape(r *store.Range, cuts [][]byte) *task {
	desc := r.Status().Desc
	size := r.TotalBytes()
	policy := p.view.Policy
	var state rangeState
	if known := p.states[r]; known != nil {
		state = *known
	}
	t := &task{r: r, kind: splitting}
	switch {
	case len(cuts) > 0:
		t.run = func(ctx context.Context) error {
			return p.operate(ctx, r, wire.KindSplit, wire.Admin{Keys: cuts}, "policy", size)
		}
	case r.Unsized():
		return nil
	case oversized(r, policy.MaxRangeBytes) && !state.stillUnsplittable(size):
		t.run = func(ctx context.Context) error { return p.halve(ctx, r, policy.MaxRangeBytes) }
	case size >= policy.MinRangeBytes || len(desc.Span.End) == 0 || state.manualEndAt == desc.Generation+1:
		return nil
	case p.view.Directed: // Nothing merges meanwhile, and every range is considered when that ends.
		return nil
	case time.Now().Before(state.lookAt):
		p.waiting[r] = state.lookAt
		return nil
	default:
		t.kind = merging
		t.run = func(ctx context.Context) error { return p.merge(ctx, r, desc) }
	}
	return t
}

func (p *planner) operate(ctx context.Context, r *store.Range, kind wire.Kind, args wire.Admin, reason string, size int64) error {
	args.Range = r.ID()
	o := learner.Options{Reason: reason, Yield: true, Bytes: size}
	if kind == wire.KindMerge {
		o.Copies = len(r.Status().Desc.Replicas)
	}
	_, err := p.router.Operate(ctx, kind, r.Status().Desc.Span.Start, args, o)
	return err
}

func (p *planner) halve(ctx context.Context, r *store.Range, limit int64) error {
	desc, size := r.Status().Desc, r.TotalBytes()
	if !oversized(r, limit) || !r.Leads() {
		return nil // It has changed while the task queued, and is considered again.
	}
	err := p.operate(ctx, r, wire.KindHalve, wire.Admin{Expected: &desc}, "size", size)
	if errors.Is(err, base.ErrUnsplittable) {
		p.updateState(r, func(state *rangeState) { state.unsplittable = size })
		return nil
	}
	return err
}

// updateState calls change on r's state with the planner's lock held. It is for a task,
// which runs without that lock.
func (p *planner) updateState(r *store.Range, change func(*rangeState)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p.state(r))
}

// merge has a small range take in its neighbour, if together they stay well under
// the size at which they would be split again.
func (p *planner) merge(ctx context.Context, r *store.Range, left rangedesc.Descriptor) error {
	right, err := p.neighbour(ctx, r, left)
	if err != nil {
		return errors.Wrap(err, "looking at its right neighbour")
	}
	size := r.TotalBytes() + right.TotalBytes()
	both := rangedesc.Span{Start: left.Span.Start, End: right.Desc.Span.End}
	p.mu.Lock()
	view := p.view
	state := p.state(r)
	wait := view.Directed || right.Merging || size > view.MaxRangeBytes/4*3 || !view.AllSound(left) ||
		r.ResultBytes()+right.ResultBytes > maxResultBytes/2 ||
		len(view.Cuts(both, p.operator.Record)) > 0
	own, _ := r.Meter.Rate()
	switch {
	case right.Manual:
		state.manualEndAt = left.Generation + 1
	case !wait && !p.cooled(state, own.Plus(right.Load)):
		wait, state.lookAt = true, time.Now().Add(coolLookEvery)
	case wait:
		state.looks++
		state.lookAt = time.Now().Add(retry.Options{InitialBackoff: passEvery, MaxBackoff: 5 * time.Minute}.Backoff(state.looks))
	default:
		state.looks, state.coolSince = 0, time.Time{}
	}
	p.mu.Unlock()
	if right.Manual || wait {
		return nil
	}
	if err := p.checkHalts(ctx, both); err != nil {
		return errors.Wrap(err, "merging with its right neighbour")
	}
	return p.operate(ctx, r, wire.KindMerge, wire.Admin{Expected: &left}, "size", size)
}

// neighbour describes the range that follows left. A manual split stays manual, so if the
// store's own replica of that range shows one, its leader need not be asked.
func (p *planner) neighbour(ctx context.Context, r *store.Range, left rangedesc.Descriptor) (wire.Report, error) {
	if local := r.Store().Find(left.Span.End); local != nil && local.Status().Manual && bytes.Equal(local.Status().Desc.Span.Start, left.Span.End) {
		return local.Report(), nil
	}
	return p.router.Describe(ctx, left.Span.End)
}
