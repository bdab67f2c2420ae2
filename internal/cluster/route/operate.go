package route

import (
	"bytes"
	"context"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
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
	if err := base.CheckSize("key", len(key), base.MaxKeyBytes); err != nil {
		return wire.Report{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	return r.one(r.send(ctx, &wire.Request{Kind: wire.KindDescribe, Span: rangedesc.Span{Start: key}}))
}

// RangeOf returns the range that a report describes, sharing no memory with it.
func RangeOf(report wire.Report) scatter.Range {
	return scatter.Range{Desc: report.Desc.Clone(), Leader: report.Leader, Bytes: report.Bytes}
}

func (r *Router) one(resp wire.Response, err error) (wire.Report, error) {
	if err != nil {
		return wire.Report{}, err
	} else if len(resp.Reports) == 0 {
		return wire.Report{}, errors.New("the node's answer describes no range")
	}
	r.learn(resp.Reports)
	return resp.Reports[0], nil
}

// Operate has the leader of the range that holds key run an operation, and
// returns the range afterwards. It takes o.ChangeTimeout, which covers finding
// the leader, and o.RollbackTimeout at most, and a second for the reply.
func (r *Router) Operate(ctx context.Context, kind wire.Kind, key []byte, args wire.Admin, o learner.Options) (wire.Report, error) {
	o = o.WithDefaults()
	args.Op, args.Reason, args.Details, args.Yield, args.Urgent = uint64(o.ID), o.Reason, o.Details, o.Yield, o.Urgent
	args.ChangeTimeout, args.RollbackTimeout = o.ChangeTimeout, o.RollbackTimeout
	ctx, cancel := context.WithTimeout(ctx, o.ChangeTimeout)
	defer cancel()
	req := &wire.Request{Kind: kind, Span: rangedesc.Span{Start: key}, Admin: &args}
	// A merge can get in between an operation's turn and its entry. If the operation
	// expects no descriptor, it is still right. If it does, it waits for the merge to
	// end, which may leave the descriptor as it was.
	conflict := func(err error) bool {
		switch {
		case args.Yield || errors.IsAny(err, base.ErrAmbiguous, context.DeadlineExceeded):
			return false
		case args.Expected == nil:
			return errors.IsAny(err, base.ErrDescriptorChanged, base.ErrBusy)
		default:
			return errors.Is(err, base.ErrBusy) && !errors.Is(err, base.ErrSnapshotFailed)
		}
	}
	var report wire.Report
	err := retry.Do(ctx, retry.Options{AttemptTimeout: o.ChangeTimeout, Retryable: conflict}, func(ctx context.Context) (err error) {
		report, err = r.one(r.send(ctx, req))
		return err
	})
	return report, err
}

// Direct is Operate for a caller. It looks the range up first, since the default
// deadline follows from its size.
func (r *Router) Direct(ctx context.Context, kind wire.Kind, key []byte, args wire.Admin, reason string) (wire.Report, error) {
	target, err := r.Lookup(ctx, key)
	if err != nil {
		return wire.Report{}, err
	}
	o := learner.Options{Bytes: target.Bytes}
	if end := target.Desc.Span.End; kind == wire.KindMerge && len(end) > 0 {
		right, err := r.Lookup(ctx, end)
		if err != nil {
			return wire.Report{}, err
		}
		o.Bytes += right.Bytes
	}
	o.Reason, args.Manual, args.Range = reason, true, target.Desc.RangeID
	return r.Operate(ctx, kind, key, args, o)
}

// Split makes each key a range boundary, with one entry for each range.
func (r *Router) Split(ctx context.Context, keys [][]byte, reason string) error {
	for _, key := range keys {
		if len(key) == 0 {
			return errors.Newf("%w: cannot split at the empty key", base.ErrInvalidChange)
		} else if err := base.CheckSize("split key", len(key), base.MaxKeyBytes); err != nil {
			return err
		}
	}
	keys = slices.CompactFunc(slices.SortedFunc(slices.Values(keys), bytes.Compare), bytes.Equal)
	// From the right, so that each entry cuts the range that has always been there,
	// and none waits for the election of a new one.
	for len(keys) > 0 {
		last, e := keys[len(keys)-1], r.cache.get(keys[len(keys)-1])
		first, size := len(keys)-1, len(last)
		for first > 0 && len(keys)-first < splitKeys && size < splitBytes && (e == nil || e.desc.Span.Contains(keys[first-1])) {
			first--
			size += len(keys[first])
		}
		left, err := r.Direct(ctx, wire.KindSplit, last, wire.Admin{Keys: keys[first:]}, reason)
		if err != nil {
			return errors.Wrapf(err, "splitting at %s", rangedesc.FormatKey(last))
		}
		done, _ := slices.BinarySearchFunc(keys, left.Desc.Span.Start, bytes.Compare)
		keys = keys[:min(max(done, first), len(keys)-1)]
	}
	return nil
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
	o.Reason, o.Details, o.Yield, o.Urgent = m.Reason, m.Details, m.Yield, m.Urgent
	report, err := m.Operate(ctx, wire.KindRelocate, from.Desc.Span.Start, wire.Admin{Expected: &from.Desc, Placement: to, Manual: m.Manual, Bulk: !m.Urgent}, o)
	return report.Desc.Clone(), err
}
