// Package scatter is the bounded loop that moves ranges. For each range it asks
// a Planner where the range should be, makes one change under its own deadline,
// and then retries or stops. Scatter, repair, balance and drain differ only in
// their planner.
//
// # Worst case
//
// An attempt looks the range up and changes it within ChangeTimeout, rolls back
// within RollbackTimeout, and is followed by at most a second of backoff. Every
// attempt counts, even one that succeeds. So for n ranges Run returns within
//
//	⌈n / Concurrency⌉ × MaxAttempts × (ChangeTimeout + RollbackTimeout + 2 s)
//
// whatever its context, where the second second allows for a remote reply and
// ChangeTimeout is that of the largest range.
package scatter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/retry"
)

// Options bound a run. The zero value is safe.
type Options struct {
	// ChangeTimeout and RollbackTimeout are for each single change. Zero is a
	// default, never "no limit": see learner.Options.
	ChangeTimeout, RollbackTimeout time.Duration
	// MaxAttempts is for each range, and defaults to 6. Backoff runs from 50 ms,
	// doubling to 1 s. Concurrency is how many ranges move at once, by default 16.
	MaxAttempts, Concurrency int
	// MaxBytes, if positive, leaves larger ranges alone and reports them as skipped.
	MaxBytes int64
	// KeepLeaders leaves each leader, and its replica, where it is. By default
	// leaders are spread too, after the replicas.
	KeepLeaders bool
	// Progress, if set, is called as each range ends, one call at a time.
	Progress func(done, total int)
}

// Validate refuses negative options.
func (o Options) Validate() error {
	if o.ChangeTimeout < 0 || o.RollbackTimeout < 0 || o.MaxAttempts < 0 || o.Concurrency < 0 || o.MaxBytes < 0 {
		return fmt.Errorf("%w: scatter options cannot be negative: ChangeTimeout %v, RollbackTimeout %v, MaxAttempts %d, Concurrency %d, MaxBytes %d",
			replica.ErrInvalidChange, o.ChangeTimeout, o.RollbackTimeout, o.MaxAttempts, o.Concurrency, o.MaxBytes)
	}
	return nil
}

func (o Options) skips(r Range) bool { return o.MaxBytes > 0 && r.Bytes > o.MaxBytes }

// Range is a range as its leader sees it.
type Range struct {
	Desc   rangedesc.Descriptor
	Leader rangedesc.StoreID // Zero if it has none.
	Bytes  int64             // The length of its keys and values.
}

func (r Range) String() string { return r.Desc.StringLedBy(r.Leader) }

// At reports whether r is settled at p, with the first voter leading.
func (r Range) At(p rangedesc.Placement) bool {
	return !r.Desc.Changing() && r.Desc.Placement(0).SameStores(p) && r.Leader == p.Voters[0]
}

// Mover reaches the ranges' leaders. Its methods are called concurrently.
type Mover interface {
	// Lookup returns the range that now holds key.
	Lookup(ctx context.Context, key []byte) (Range, error)
	// Move runs learner.Relocate on the leader of from, expecting its descriptor.
	Move(ctx context.Context, from Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error)
}

// Planner says where r should be. To leave it alone, it returns the zero
// Placement. avoid lists the stores that failed r's earlier attempts. Calls come
// one at a time.
type Planner func(r Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error)

// Report has a result for every range, in the order given.
type Report struct{ Ranges []RangeResult }

// RangeResult is what became of one range.
type RangeResult struct {
	Before, After rangedesc.Descriptor // After is the last descriptor seen.
	Attempts      int                  // Zero if the range was already in place.
	Skipped       bool                 // It is larger than Options.MaxBytes.
	Err           error
}

// Err returns nil if no range failed. Otherwise it wraps the first few failures.
func (r Report) Err() error {
	const shown = 5
	var errs []error
	for _, result := range r.Ranges {
		if result.Err != nil {
			errs = append(errs, fmt.Errorf("%v: %w", result.Before.RangeID, result.Err))
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d ranges failed: %w", len(errs), len(r.Ranges), errors.Join(errs[:min(len(errs), shown)]...))
}

// Run moves each range to where plan wants it. One range's failure does not
// stop the others. The report is complete even when the error, Report.Err, is
// not nil.
func Run(ctx context.Context, m Mover, ranges []Range, plan Planner, o Options) (Report, error) {
	if err := o.Validate(); err != nil {
		return Report{}, err
	}
	if o.Concurrency == 0 {
		o.Concurrency = 16
	}
	l := &loop{Options: o, mover: m, planner: plan}
	report := Report{Ranges: make([]RangeResult, len(ranges))}
	var g errgroup.Group
	g.SetLimit(o.Concurrency)
	for i, r := range ranges {
		g.Go(func() error {
			report.Ranges[i] = l.settle(ctx, r)
			l.ended(len(ranges))
			return nil
		})
	}
	_ = g.Wait() // Errors are in the report.
	return report, report.Err()
}

type loop struct {
	Options
	mover Mover

	mu      sync.Mutex
	planner Planner
	done    int
}

var errMoreToDo = errors.New("the planner still wants another change")

// settle is the loop for one range.
func (l *loop) settle(ctx context.Context, r Range) RangeResult {
	result := RangeResult{Before: r.Desc, After: r.Desc, Skipped: l.skips(r)}
	if result.Skipped {
		return result
	}
	change := learner.Options{ChangeTimeout: l.ChangeTimeout, RollbackTimeout: l.RollbackTimeout, Bytes: r.Bytes}.WithDefaults()
	change.Op = replica.Op{Reason: "scatter"}
	policy := retry.Options{MaxAttempts: l.MaxAttempts, AttemptTimeout: change.ChangeTimeout, Retryable: retryable}
	var avoid []rangedesc.StoreID
	var failed error

	result.Err = retry.Do(ctx, policy, func(ctx context.Context) error {
		if failed != nil || r.Leader == 0 {
			now, err := l.mover.Lookup(ctx, r.Desc.Span.Start)
			if err != nil {
				result.Attempts++
				return errors.Join(failed, err)
			}
			if now.Desc.RangeID != r.Desc.RangeID {
				return nil // It was merged away, and its keys go with the range that took it in.
			}
			r, result.After = now, now.Desc
		}
		to, wanted, err := l.plan(r, avoid)
		if !wanted {
			return err
		}
		result.Attempts++
		desc, err := l.mover.Move(ctx, r, to, change)
		if failed = err; err != nil {
			if culprit := (*learner.StoreError)(nil); errors.As(err, &culprit) && !slices.Contains(avoid, culprit.Store) {
				avoid = append(avoid, culprit.Store)
			}
			return err
		}
		r.Desc, r.Leader, result.After = desc, to.Voters[0], desc
		if _, wanted, err = l.plan(r, avoid); wanted {
			return errMoreToDo
		}
		return err
	})
	return result
}

// retryable is true of a snapshot that was declined or failed, a store that
// has gone, a changed descriptor and a changed leader.
func retryable(err error) bool {
	var culprit *learner.StoreError
	return !errors.Is(err, base.ErrUnavailable) && (errors.As(err, &culprit) ||
		base.IsAny(err, errMoreToDo, replica.ErrSnapshotFailed, replica.ErrDescriptorChanged, replica.ErrNotLeader))
}

func (l *loop) plan(r Range, avoid []rangedesc.StoreID) (to rangedesc.Placement, wanted bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	to, err = l.planner(r, avoid)
	return to, err == nil && len(to.Voters) > 0 && !r.At(to), err
}

func (l *loop) ended(total int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.done++; l.Progress != nil {
		l.Progress(l.done, total)
	}
}
