package route

import (
	"bytes"
	"context"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
	"github.com/rangekit/rangekit/scatter"
)

// The most that one split entry takes.
const (
	splitKeys  = 4096
	splitBytes = 1 << 20
)

// Lookup returns the range that holds key, as its leader has it. It implements
// scatter.Mover.
func (r *Router) Lookup(ctx context.Context, key []byte) (scatter.Range, error) {
	report, err := r.Describe(ctx, key)
	return RangeOf(report), err
}

// Describe is Lookup with the leader's whole report.
func (r *Router) Describe(ctx context.Context, key []byte) (wire.Report, error) {
	if err := base.CheckSpan(rangedesc.Span{Start: key}); err != nil {
		return wire.Report{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	return r.firstReport(r.send(ctx, &wire.Request{Kind: wire.KindDescribe, Span: rangedesc.Span{Start: key}}))
}

// RangeOf returns the range that a report describes, sharing no memory with it.
func RangeOf(report wire.Report) scatter.Range {
	return scatter.Range{Desc: report.Desc.Clone(), Leader: report.Leader, Bytes: report.Bytes, ResultBytes: report.ResultBytes}
}

// firstReport returns the range that an answer is about, and caches all that the
// answer describes. It passes an error through.
func (r *Router) firstReport(resp wire.Response, err error) (wire.Report, error) {
	if err != nil {
		return wire.Report{}, err
	}
	if len(resp.Reports) == 0 {
		return wire.Report{}, errors.New("the node's answer describes no range")
	}
	r.learn(resp.Reports)
	return resp.Reports[0], nil
}

// Operate has the leader of the range that holds key run an operation, and
// returns the range afterwards. It takes o.ChangeTimeout, which covers finding
// the leader, and o.RollbackTimeout at most, and a second for the reply.
func (r *Router) Operate(ctx context.Context, kind wire.Kind, key []byte, args wire.Admin, o learner.Options) (wire.Report, error) {
	o.SnapshotRate = r.directory.SnapshotRate()
	o = o.WithDefaults()
	args.Op = uint64(o.ID)
	args.Reason, args.Details = o.Reason, o.Details
	args.Yield, args.Urgent = o.Yield, o.Urgent
	args.ChangeTimeout, args.RollbackTimeout = o.ChangeTimeout, o.RollbackTimeout
	ctx, cancel := context.WithTimeout(ctx, o.ChangeTimeout)
	defer cancel()
	req := &wire.Request{Kind: kind, Span: rangedesc.Span{Start: key}, Admin: &args}
	retries := retry.Options{
		MaxAttempts:    32, // The cluster's own splits and merges may get in first several times running.
		AttemptTimeout: o.ChangeTimeout,
		Retryable:      func(err error) bool { return mayRetry(runOperation, req, err) },
	}
	var report wire.Report
	err := retry.Do(ctx, retries, func(ctx context.Context) (err error) {
		report, err = r.firstReport(r.send(ctx, req))
		return err
	})
	return report, err
}

// Direct is Operate for a caller. It looks the range up first, since the default
// deadline follows from its size and its replicas.
func (r *Router) Direct(ctx context.Context, kind wire.Kind, key []byte, args wire.Admin, reason string) (wire.Report, error) {
	target, err := r.Describe(ctx, key)
	if err != nil {
		return wire.Report{}, err
	}
	o := learner.Options{Bytes: target.TotalBytes(), Copies: learner.Copies(target.Desc, args.Changes)}
	if kind == wire.KindRelocate {
		o.Copies = copiesTo(target.Desc, args.Placement)
	}
	if end := target.Desc.Span.End; kind == wire.KindMerge && len(end) > 0 {
		right, err := r.Describe(ctx, end)
		if err != nil {
			return wire.Report{}, err
		}
		o.Bytes += right.TotalBytes()
		o.Copies = copiesTo(right.Desc, target.Desc.Placement(0))
	}
	o.Reason = reason
	args.Manual = true
	args.Range = target.Desc.RangeID
	return r.Operate(ctx, kind, key, args, o)
}

// Cancel ends the operation that owns the range that holds key. It names the operation, so
// that a request which is sent again cannot end the next.
func (r *Router) Cancel(ctx context.Context, key []byte) error {
	target, err := r.Describe(ctx, key)
	switch {
	case err != nil:
		return err
	case target.Activity == nil && target.Merging:
		return errors.Newf("%w on %v, which is the right side of a merge: cancel on its left neighbour", base.ErrNoOperation, target.Desc.RangeID)
	case target.Activity == nil:
		return errors.Newf("%w on %v", base.ErrNoOperation, target.Desc.RangeID)
	case target.Activity.Op == 0:
		return errors.Newf("%w: %v cannot cancel until its node has been upgraded", base.ErrUnavailable, target.Store)
	}
	// The request goes to the range's first key, which a split under way leaves in it.
	_, err = r.Request(ctx, &wire.Request{Kind: wire.KindAbort, Span: target.Desc.Span, Admin: &wire.Admin{Op: target.Activity.Op}})
	if errors.Is(err, base.ErrNoOperation) {
		return errs.Errorf("%w: the operation on %v has just ended or lost its leader. If its caller starts it again, cancel again", base.ErrAmbiguous, target.Desc.RangeID)
	}
	return err
}

func copiesTo(desc rangedesc.Descriptor, to rangedesc.Placement) int {
	return learner.Copies(desc, desc.ChangesTo(to))
}

// Split makes each key a range boundary, with one entry for each range.
func (r *Router) Split(ctx context.Context, keys [][]byte, reason string) error {
	for _, key := range keys {
		if len(key) == 0 {
			return errors.Newf("%w: cannot split at the empty key", base.ErrInvalidChange)
		}
		if err := base.CheckSize("split key", len(key), base.MaxKeyBytes); err != nil {
			return err
		}
	}
	keys = slices.CompactFunc(slices.SortedFunc(slices.Values(keys), bytes.Compare), bytes.Equal)
	// From the right, so that each entry cuts the range that has always been there,
	// and none waits for the election of a new one.
	for len(keys) > 0 {
		last := keys[len(keys)-1]
		first := r.lastBatch(keys)
		left, err := r.Direct(ctx, wire.KindSplit, last, wire.Admin{Keys: keys[first:]}, reason)
		if err != nil {
			return errs.Wrapf(err, "splitting at %s", rangedesc.FormatKey(last))
		}
		// Keys before the start of the range that was cut were not in it, and remain.
		done, _ := slices.BinarySearchFunc(keys, left.Desc.Span.Start, bytes.Compare)
		keys = keys[:min(max(done, first), len(keys)-1)]
	}
	return nil
}

// lastBatch returns the index from which on the sorted keys fit one split entry,
// and as far as the cache knows, lie in one range.
func (r *Router) lastBatch(keys [][]byte) int {
	first := len(keys) - 1
	cached := r.cache.get(keys[first])
	size := len(keys[first])
	for first > 0 && len(keys)-first < splitKeys && size < splitBytes {
		if cached != nil && !cached.desc.Span.Contains(keys[first-1]) {
			break
		}
		first--
		size += len(keys[first])
	}
	return first
}

// Mover moves ranges for one reason. It implements scatter.Mover.
type Mover struct {
	*Router
	Reason, Details string
	Manual          bool // A caller wants it.
	Yield, Urgent   bool
}

// Move implements scatter.Mover.
func (m Mover) Move(ctx context.Context, from scatter.Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error) {
	o.Reason, o.Details = m.Reason, m.Details
	o.Yield, o.Urgent = m.Yield, m.Urgent
	args := wire.Admin{Expected: &from.Desc, Placement: to, Manual: m.Manual, Bulk: !m.Urgent}
	report, err := m.Operate(ctx, wire.KindRelocate, from.Desc.Span.Start, args, o)
	return report.Desc.Clone(), err
}
