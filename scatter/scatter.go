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
// ChangeTimeout is that of the largest change. For the default Concurrency, take 16.
package scatter

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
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
	// doubling to 1 s. Concurrency is how many ranges move at once. By default it
	// is 16, and up to 64 if they are small and ChangeTimeout is not under 5 s.
	MaxAttempts, Concurrency int
	// MaxBytes, if positive, leaves larger ranges alone and reports them as skipped.
	MaxBytes int64
	// KeepLeaders leaves each leader, and its replica, where it is. By default
	// leaders are spread too, after the replicas.
	KeepLeaders bool
	// SnapshotRate is as in learner.Options. The client of package rangekit sets it itself.
	SnapshotRate int64
	// Progress, if set, is called as each range ends, one call at a time.
	Progress func(done, total int)
}

// Validate refuses negative options.
func (o Options) Validate() error {
	if o.ChangeTimeout < 0 || o.RollbackTimeout < 0 || o.MaxAttempts < 0 || o.Concurrency < 0 || o.MaxBytes < 0 {
		return errors.Newf("%w: scatter options cannot be negative: ChangeTimeout %v, RollbackTimeout %v, MaxAttempts %d, Concurrency %d, MaxBytes %d",
			replica.ErrInvalidChange, o.ChangeTimeout, o.RollbackTimeout, o.MaxAttempts, o.Concurrency, o.MaxBytes)
	}
	return nil
}

func (o Options) skips(r Range) bool { return o.MaxBytes > 0 && r.Bytes > o.MaxBytes }

// By default the ranges that move at once fill defaultSlots, each taking one for each
// slotBytes, and mostSlots at most. A small range's move is all round trips and syncs,
// and the more there are to share those, the less each costs.
const defaultSlots, mostSlots, slotBytes = 64, 4, 256 << 10

func (o Options) slots(r Range) int64 {
	switch {
	case o.Concurrency > 0:
		return 1
	case r.Leader == 0: // Its size is not known.
		return mostSlots
	case o.ChangeTimeout > 0 && o.ChangeTimeout < 5*time.Second: // With more at once, each takes longer.
		return mostSlots
	default:
		return min(1+max(r.Bytes+r.ResultBytes, 0)/slotBytes, mostSlots)
	}
}

// Range is a range as its leader sees it.
type Range struct {
	Desc   rangedesc.Descriptor
	Leader rangedesc.StoreID // Zero if it has none.
	Bytes  int64             // The length of its keys and values.
	// ResultBytes is the size of the results that it keeps for request IDs, which move with it.
	ResultBytes int64
}

func (r Range) String() string { return r.Desc.StringLedBy(r.Leader) }

// At reports whether r is settled at p, with the first voter leading.
func (r Range) At(p rangedesc.Placement) bool {
	return !r.Desc.Changing() && r.Desc.Placement(0).SameStores(p) && len(p.Voters) > 0 && r.Leader == p.Voters[0]
}

// Mover reaches the ranges' leaders. Its methods are called concurrently.
type Mover interface {
	// Lookup returns the range that now holds key.
	Lookup(ctx context.Context, key []byte) (Range, error)
	// Move runs learner.Relocate on the leader of from, expecting its descriptor.
	// ctx ends with o.ChangeTimeout. Move may outlast it by o.RollbackTimeout, and
	// by a second more if the leader is remote.
	Move(ctx context.Context, from Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error)
}

// Planner says where r should be. To leave it alone, it returns the zero
// Placement. avoid lists the stores that failed r's earlier attempts. If r then
// stays on the stores that it had, that failure is its result. Calls come one at
// a time.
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
	var failures []error
	for _, result := range r.Ranges {
		if result.Err != nil {
			failures = append(failures, errors.Wrapf(result.Err, "%v", result.Before.RangeID))
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return errors.Wrapf(errs.Join(failures[:min(len(failures), shown)]...), "%d of %d ranges failed", len(failures), len(r.Ranges))
}

// Run moves each range to where plan wants it. One range's failure does not
// stop the others. The report is complete even when the error, Report.Err, is
// not nil.
func Run(ctx context.Context, m Mover, ranges []Range, plan Planner, o Options) (Report, error) {
	if err := o.Validate(); err != nil {
		return Report{}, err
	}
	if m == nil || plan == nil {
		return Report{}, errors.Newf("%w: scatter needs a Mover and a Planner", replica.ErrInvalidChange)
	}
	l := &loop{Options: o, mover: m, planner: plan}
	report := Report{Ranges: make([]RangeResult, len(ranges))}
	var all sync.WaitGroup
	free := semaphore.NewWeighted(int64(cmp.Or(o.Concurrency, defaultSlots)))
	for i, r := range ranges {
		_ = free.Acquire(context.WithoutCancel(ctx), o.slots(r)) // Each range gets its own result, and ends in time.
		all.Go(func() {
			defer free.Release(o.slots(r))
			report.Ranges[i] = l.settle(ctx, r)
			l.ended(len(ranges))
		})
	}
	all.Wait()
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

// journey is one range's way through the loop.
type journey struct {
	*loop
	RangeResult
	now     Range
	avoid   []rangedesc.StoreID
	failed  error               // Of the last move.
	from    rangedesc.Placement // Where that move started.
	stuck   bool                // The planner has no way round that failure.
	setback error               // Of the last move that failed, which used up an attempt.
}

// settle is the loop for one range.
func (l *loop) settle(ctx context.Context, r Range) RangeResult {
	j := &journey{loop: l, now: r, Before: r.Desc, Skipped: l.skips(r)}
	if !j.Skipped {
		j.Err = retry.Do(ctx, retry.Options{
			MaxAttempts:    l.MaxAttempts,
			AttemptTimeout: j.limits(math.MaxInt64, rangedesc.MaxReplicas).Timeout(), // Each attempt sets its own.
			Retryable:      func(err error) bool { return !j.stuck && retryable(err) },
		}, j.attempt)
	}
	j.After = j.now.Desc
	return j.RangeResult
}

// limits returns the options of a change that makes so many copies of so many bytes.
func (j *journey) limits(bytes int64, copies int) learner.Options {
	return learner.Options{
		Reason: "scatter", ChangeTimeout: j.ChangeTimeout, RollbackTimeout: j.RollbackTimeout,
		Bytes: bytes, Copies: copies, SnapshotRate: j.SnapshotRate,
	}
}

// attempt makes at most one change, whose deadline counts from the attempt's start.
func (j *journey) attempt(ctx context.Context) error {
	began := time.Now()
	if j.failed != nil || j.now.Leader == 0 {
		lookup, cancel := context.WithTimeout(ctx, j.limits(0, 1).Timeout())
		found, err := j.mover.Lookup(lookup, j.now.Desc.Span.Start)
		cancel()
		if err != nil {
			j.Attempts++
			return errs.Join(j.failed, err)
		}
		if found.Desc.RangeID != j.now.Desc.RangeID {
			return nil // It was merged away, and its keys go with the range that took it in.
		}
		// The size of a range is known only once it has a leader.
		if j.now, j.Skipped = found, j.Attempts == 0 && j.skips(found); j.Skipped {
			return nil
		}
	}
	to, wanted, err := j.plan(j.now, j.avoid)
	if err != nil {
		j.stuck = !retryable(err)
		return errs.Join(j.failed, err)
	}
	if !wanted {
		if j.stuck = storeFailed(j.failed) && j.now.Desc.Placement(0).SameStores(j.from); j.stuck {
			return errors.Wrap(j.failed, "the planner has no other store for it")
		}
		return nil
	}
	if j.failed = j.move(ctx, began, to); j.failed != nil {
		j.setback = j.failed
		return j.failed
	}
	if _, wanted, err = j.plan(j.now, j.avoid); wanted {
		return errs.Join(errMoreToDo, j.setback)
	}
	return err
}

func (j *journey) move(ctx context.Context, began time.Time, to rangedesc.Placement) error {
	j.Attempts++
	j.from = j.now.Desc.Placement(0)
	change := j.limits(j.now.Bytes+j.now.ResultBytes, learner.Copies(j.now.Desc, j.now.Desc.ChangesTo(to))).WithDefaults()
	change.ID = 0 // It is the mover's to choose.
	ctx, cancel := context.WithDeadline(ctx, began.Add(change.ChangeTimeout))
	defer cancel()
	desc, err := j.mover.Move(ctx, j.now, to, change)
	var culprit *learner.StoreError
	if err == nil {
		j.now.Desc, j.now.Leader = desc, to.Voters[0]
	} else if errors.As(err, &culprit) && !slices.Contains(j.avoid, culprit.Store) {
		j.avoid = append(j.avoid, culprit.Store)
	}
	return err
}

// storeFailed is true of a snapshot that was declined or failed, and of a store
// that has gone.
func storeFailed(err error) bool {
	var culprit *learner.StoreError
	return errors.As(err, &culprit) || errors.Is(err, replica.ErrSnapshotFailed)
}

// retryable is true of a store's failure, a changed descriptor and a changed leader.
func retryable(err error) bool {
	return !errors.Is(err, base.ErrUnavailable) &&
		(storeFailed(err) || base.Bounced(err) || errors.IsAny(err, errMoreToDo, replica.ErrDescriptorChanged))
}

func (l *loop) plan(r Range, avoid []rangedesc.StoreID) (to rangedesc.Placement, wanted bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if to, err = l.planner(r, avoid); err != nil || len(to.Voters)+len(to.NonVoters) == 0 {
		return to, false, err
	}
	err = to.Validate()
	return to, err == nil && !r.At(to), err
}

func (l *loop) ended(total int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.done++; l.Progress != nil {
		l.Progress(l.done, total)
	}
}
