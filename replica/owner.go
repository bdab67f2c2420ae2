package replica

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	maxQueue = 1024 // Operations that may wait for one range.
	// maxNoteBytes bounds a reason and its details, which are stored with the range.
	maxNoteBytes = 1024
)

// Op describes an operation that wants to change a range.
type Op struct {
	ID OpID // Zero takes a new one.
	// Kind says what it is, such as "split", to those who wait behind it.
	Kind string
	// Reason and Details go into each transaction, and so into the history.
	Reason, Details string
	// Yield makes Acquire fail with ErrBusy rather than queue.
	Yield bool
	// ResumesMerge admits the operation to a range with an open merge. Others
	// wait until the merge has ended.
	ResumesMerge bool
	// RecordsFailure has the transaction that undoes the operation carry the cause, in Txn.Failure.
	// Set it only once every replica runs a version that knows that field.
	RecordsFailure bool
	// OnStep, if set, is called as each step begins. The step waits for it.
	OnStep func(ctx context.Context, step string)
}

// Activity is what a range's owner is doing.
type Activity struct {
	Op
	Step     string
	Since    time.Time
	Deadline time.Time // That of the context with which it queued. Zero if that had none.
	Waiting  int       // Operations queued behind it.
}

// String is never empty, since an empty obstacle means a free range.
func (a Activity) String() string {
	text := cmp.Or(a.Reason, "an operation")
	if a.Kind != "" && a.Kind != a.Reason {
		text = a.Kind + " by " + text
	}
	if a.Details != "" {
		text += " (" + a.Details + ")"
	}
	if a.Step != "" {
		text += " at step " + a.Step
	}
	return text
}

// Owner is the right to change a range. One operation has it at a time, and
// only for the term in which it got it.
type Owner struct {
	r        *Replica
	term     uint64
	activity Activity // Step is guarded by r.mu.
	// successor is the first status with a later leader, guarded by r.mu. It is
	// kept because that leader may remove this replica before the owner looks.
	successor *Status
	deposed   context.Context
	depose    context.CancelCauseFunc
	// cancelled ends when Replica.Cancel is called for the operation.
	cancelled context.Context
	cancel    context.CancelFunc
	failure   string // See Fail. Only the operation uses it.
}

// Acquire queues for the range, first come first served, until ctx ends. The
// caller must Release it. It fails with ErrNotLeader unless this replica leads.
func (r *Replica) Acquire(ctx context.Context, op Op) (*Owner, error) {
	if n := len(op.Reason) + len(op.Details); n > maxNoteBytes {
		return nil, errors.Newf("%w: the reason and details have %d bytes, and the limit is %d", ErrInvalidChange, n, maxNoteBytes)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if op.ID == 0 {
		op.ID = NewOpID()
	}
	o := &Owner{r: r, activity: Activity{Op: op}}
	o.deposed, o.depose = context.WithCancelCause(context.Background())
	o.cancelled, o.cancel = context.WithCancel(context.Background())
	o.activity.Deadline, _ = ctx.Deadline()
	if err := r.enqueue(o); err != nil {
		return nil, err
	}
	var obstacle string
	s, err := r.Await(ctx, func(s *Status) bool {
		if obstacle = r.obstacle(s, o); obstacle == "" && s.Leading {
			r.owner, o.term, o.activity.Since = o, s.Term, time.Now()
		}
		return r.owner == o || s.Leader != s.ID && s.Leader != 0 || op.Yield && obstacle != ""
	})
	r.update(func(*Status) { r.queue = slices.DeleteFunc(r.queue, func(q *Owner) bool { return q == o }) })
	switch {
	case o.term != 0:
		return o, nil
	case s.Leader != s.ID:
		return nil, errs.Join(s.NotLeader(), ctx.Err())
	case err == nil:
		return nil, errs.Errorf("%w: %v is held by %s", ErrBusy, s.Desc.RangeID, obstacle)
	case obstacle == "":
		return nil, errors.Wrapf(err, "waiting for the first commit of %v's new leader", s.Desc.RangeID)
	default:
		return nil, errs.Classify(ErrBusy, errs.Wrapf(err, "%v was waiting for %s", s.Desc.RangeID, obstacle))
	}
}

func (r *Replica) enqueue(o *Owner) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) >= maxQueue {
		return errors.Newf("%w: %d operations are waiting for it", ErrBusy, len(r.queue))
	}
	r.queue = append(r.queue, o)
	return nil
}

// obstacle names what keeps o from owning the range, or is empty.
func (r *Replica) obstacle(s *Status, o *Owner) string {
	switch {
	case r.owner != nil:
		return r.owner.activity.String()
	case s.Merge != nil && o.activity.ResumesMerge:
		return ""
	case s.Merging():
		return "a merge"
	case r.queue[0] != o:
		return r.queue[0].activity.String()
	default:
		return ""
	}
}

// Activity returns what the owner is doing, or false if there is none.
func (r *Replica) Activity() (Activity, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.owner == nil {
		return Activity{}, false
	}
	a := r.owner.activity
	a.Waiting = len(r.queue)
	return a, true
}

// Cancel asks an operation to end as it would at its deadline, and waits until it has released
// the range. It fails with ErrNoOperation unless that operation owns the range.
func (r *Replica) Cancel(ctx context.Context, id OpID) error {
	r.mu.Lock()
	o := r.owner
	r.mu.Unlock()
	if o == nil || o.ID() != id {
		return ErrNoOperation
	}
	o.cancel()
	_, err := r.Await(ctx, func(*Status) bool { return r.owner != o })
	return err
}

// Abandoned reports whether this replica leads a range whose unfinished work has
// no owner. Its host should then resume the merge, if one is open, or call
// learner.CleanUp. It can become true when an entry applies and when an owner
// releases the range.
func (r *Replica) Abandoned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.abandoned(r.Status())
}

func (r *Replica) abandoned(s *Status) bool { return s.Leading && s.Unfinished() && r.owner == nil }

// OnAbandoned has notify called after each change that leaves Abandoned true. It is
// called with the replica's lock held, so it must neither block nor call the replica.
func (r *Replica) OnAbandoned(notify func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onAbandoned = notify
}

// Release gives the range to the next in the queue. A second call does nothing.
func (o *Owner) Release() {
	o.depose(ErrNotLeader)
	o.r.update(func(*Status) {
		if o.r.owner == o {
			o.r.owner = nil
		}
	})
}

func (o *Owner) holds(s *Status) bool { return s.Leading && s.Term == o.term }

// ID returns the operation's ID.
func (o *Owner) ID() OpID { return o.activity.ID }

// Status returns the replica's current status.
func (o *Owner) Status() *Status { return o.r.Status() }

// Group returns the replica's group.
func (o *Owner) Group() Group { return o.r.group }

// Cancelled returns a context that ends if Replica.Cancel is called for the operation.
func (o *Owner) Cancelled() context.Context { return o.cancelled }

// Fail says that the operation's further transactions undo it, and why.
func (o *Owner) Fail(cause error) {
	if !o.activity.RecordsFailure {
		return
	}
	text := cause.Error()
	if o.cancelled.Err() != nil && errors.Is(cause, context.Canceled) {
		text = ErrCancelled.Error()
	}
	o.failure = strings.ToValidUTF8(text[:min(len(text), maxNoteBytes)], "")
}

// Failure returns what Fail has recorded, or is empty.
func (o *Owner) Failure() string { return o.failure }

// Step records that a step begins, and calls Op.OnStep.
func (o *Owner) Step(ctx context.Context, step string) {
	o.r.mu.Lock()
	o.activity.Step = step
	o.r.mu.Unlock()
	if o.activity.OnStep != nil {
		o.activity.OnStep(ctx, step)
	}
}

// While runs work on a context that also ends with the ownership. If that cuts
// work short, it returns ErrNotLeader.
func (o *Owner) While(ctx context.Context, work func(context.Context) error) error {
	if o.deposed.Err() != nil {
		return context.Cause(o.deposed)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.deposed, cancel)()
	err := work(ctx)
	if err != nil && o.deposed.Err() != nil {
		return context.Cause(o.deposed)
	}
	return err
}

// Commit runs txn for the operation and waits for its fate. Any error but
// ErrAmbiguous means that it has not applied and never will.
func (o *Owner) Commit(ctx context.Context, txn Txn) error {
	if o.deposed.Err() != nil {
		return context.Cause(o.deposed)
	}
	if txn.Op == 0 {
		txn.Op = o.activity.ID
	}
	txn.Reason, txn.Details = o.activity.Reason, o.activity.Details
	txn.Failure = o.failure
	return o.r.commit(ctx, o.term, txn)
}

// Reconfigure commits the step of a replica change that ends at next.
func (o *Owner) Reconfigure(ctx context.Context, next rangedesc.Descriptor, decides bool) error {
	return o.Commit(ctx, Txn{Kind: Reconfigure, Generation: next.Generation - 1, Next: next, Decides: decides})
}

// Settle waits until no transaction is in flight, and returns the status then.
func (o *Owner) Settle(ctx context.Context) (*Status, error) {
	var ambiguous error
	var inFlight *proposal
	s, err := o.r.Await(ctx, func(*Status) bool {
		if o.r.proposal != nil {
			inFlight = o.r.proposal
			return false
		}
		if inFlight != nil && errors.Is(inFlight.err, ErrAmbiguous) {
			ambiguous = inFlight.err
		}
		return true
	})
	if err != nil {
		return s, errors.Wrap(err, "waiting for the fate of a transaction")
	}
	return s, ambiguous
}

// AwaitProgress returns once done is true of the group's progress. With ping, it
// pings the followers first. done also gets the progress from before that.
func (o *Owner) AwaitProgress(ctx context.Context, ping bool, done func(first, now Progress) bool) error {
	return o.While(ctx, func(ctx context.Context) error {
		progressed := o.r.progressed.Next()
		first, err := o.r.group.Progress(ctx, ping)
		for now := first; err == nil && !done(first, now); {
			select {
			case <-progressed:
			case <-ctx.Done():
				return ctx.Err()
			}
			progressed = o.r.progressed.Next()
			now, err = o.r.group.Progress(ctx, false)
		}
		return err
	})
}

// AwaitSuccessor waits until the ownership has ended and a leader is known, and
// returns that leader's store. The owner must not have been released.
func (o *Owner) AwaitSuccessor(ctx context.Context) (rangedesc.StoreID, error) {
	if _, err := o.r.Await(ctx, func(*Status) bool { return o.successor != nil }); err != nil {
		return 0, err
	}
	return o.successor.LeaderStore(), nil
}
