package raftgroup

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/retry"
)

// tasks is the part of a driver that other goroutines use: it is the replica's
// replica.Group, and runs its snapshots and its clean-up. It reaches the rest only in
// work that it posts to the driver's goroutine.
type tasks struct {
	env     Env
	post    func(work func(*Driver))
	replica func() *replica.Replica
	size    func() int64
	admit   func(context.Context, replica.Txn) error
	tryOnce func(ctx context.Context) error // At cleaning up.
	life    context.Context                 // Ends when the driver stops.
	stop    context.CancelCauseFunc

	mu        sync.Mutex
	transfers []*Transfer // At most one for each recipient.
	cleaning  bool        // A goroutine is cleaning up.
	trouble   error       // Why its last try failed.
	rebuffs   rebuffs
}

func newTasks(d *Driver, c DriverConfig) *tasks {
	t := &tasks{env: c.Env, replica: d.Replica, size: c.Size, admit: c.admit, tryOnce: c.CleanUp}
	t.post = func(work func(*Driver)) { t.env.Post(func() { work(d) }) }
	t.life, t.stop = context.WithCancelCause(context.Background())
	if t.size == nil {
		t.size = func() int64 { return 0 }
	}
	if t.tryOnce == nil {
		t.tryOnce = t.finishChange
	}
	return t
}

// asLeader runs work on the driver's goroutine if the replica is Raft's leader, and
// fails with ErrNotLeader otherwise or if work returns false. It need not be Leading
// yet: its first commit may be waiting for a snapshot. After any error but
// ErrNotLeader, work has not run and never will.
func (t *tasks) asLeader(ctx context.Context, work func(*Driver) bool) error {
	var taken atomic.Bool // By whichever comes first: the driver, or giving up.
	result := make(chan bool, 1)
	t.post(func(d *Driver) {
		if taken.CompareAndSwap(false, true) {
			result <- d.lead(work)
		}
	})
	var ok bool
	select {
	case ok = <-result:
	case <-ctx.Done():
		if taken.CompareAndSwap(false, true) {
			return ctx.Err()
		}
		ok = <-result
	case <-t.life.Done():
		ok = !taken.CompareAndSwap(false, true) && <-result
	}
	if !ok {
		return t.replica().Status().NotLeader()
	}
	return nil
}

func (d *Driver) lead(work func(*Driver) bool) bool {
	defer d.haltOnPanic()
	d.Drain()
	return d.stopped == nil && d.isLeader() && work(d)
}

// Propose implements replica.Group.
func (t *tasks) Propose(ctx context.Context, term uint64, cc *raftpb.ConfChangeV2) (uint64, error) {
	var txn replica.Txn
	if err := txn.Unmarshal(cc.GetContext()); err != nil {
		return 0, err
	}
	if t.admit != nil {
		if err := t.admit(ctx, txn); err != nil {
			return 0, err
		}
	}
	// Followers hear of a step's commit with the next step, if there is one.
	lastStep := txn.Kind != replica.Reconfigure || !txn.Next.Changing()
	var at EntryID
	err := t.asLeader(ctx, func(d *Driver) (ok bool) {
		if d.hard.Term != term {
			return false
		}
		at, ok = d.propose(func() error { return d.raft().ProposeConfChange(cc) })
		if ok && lastStep {
			d.Announce()
		}
		return ok
	})
	return at.Index, err
}

// Progress implements replica.Group.
func (t *tasks) Progress(ctx context.Context, ping bool) (replica.Progress, error) {
	var all replica.Progress
	err := t.asLeader(ctx, func(d *Driver) bool {
		all = d.Progress()
		if ping {
			d.probe()
		}
		return true
	})
	return all, err
}

// HandOver implements replica.Group. An heir that said it was isolated may have its links back,
// so it is asked again until ctx ends.
func (t *tasks) HandOver(ctx context.Context, to rangedesc.Replica) error {
	for range (retry.Options{MaxBackoff: 2 * Tick}).Attempts(ctx) {
		started := false
		err := t.asLeader(ctx, func(d *Driver) bool {
			started = !d.isolated(to.ReplicaID)
			if started {
				d.startHandOver(to.ReplicaID)
			} else {
				d.probe()
			}
			return true
		})
		if err != nil || started {
			return err
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return errs.Classify(replica.ErrUnsafeChange, errs.Errorf("%w: %v cannot reach a quorum of the range", ctx.Err(), to.StoreID))
}

// Store implements replica.Group.
func (t *tasks) Store(id rangedesc.StoreID) (replica.Store, bool) {
	s, known := t.env.Store(id)
	return s.Store, known
}
