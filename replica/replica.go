package replica

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// leaderlessWait is how long a replica that knows no leader goes on waiting for
// news. It is cut off or its range is down, and the caller does better to ask
// elsewhere.
const leaderlessWait = 3 * time.Second

// Replica is one replica's view of its range, and the gate to its descriptor.
// It is safe for concurrent use and starts no goroutine.
type Replica struct {
	group      Group
	status     atomic.Pointer[Status] // Written under mu.
	changed    base.Signal            // The status, the owner or a proposal's fate.
	progressed base.Signal

	mu                   sync.Mutex
	applied, appliedTerm uint64
	proposal             *proposal // In flight until its fate is known, even if its caller has left.
	lost                 *proposal // The last one whose fate the log will not tell.
	owner                *Owner
	queue                []*Owner
	onAbandoned          func()
}

// Status is a replica at one moment. Its slices are shared, and read-only.
type Status struct {
	State
	ID     rangedesc.ReplicaID
	Term   uint64
	Leader rangedesc.ReplicaID // Zero if unknown.
	// Leading says that this replica leads and has applied an entry of its own
	// term, so that State holds all that earlier leaders committed.
	Leading bool
	// InDoubt is the operation, if any, whose deciding transaction was proposed
	// here and may have applied or may yet.
	InDoubt OpID
	Stopped error // Why the replica has stopped, if it has.
}

// LeaderStore returns the leader's store, or zero if it is unknown.
func (s *Status) LeaderStore() rangedesc.StoreID {
	leader, _ := s.Desc.ByID(s.Leader)
	return leader.StoreID
}

// NotLeader returns ErrNotLeader with what the replica knows of the range.
func (s *Status) NotLeader() error {
	err := &base.NotLeaderError{Desc: s.Desc, Leader: s.LeaderStore()}
	if s.Stopped != nil {
		return errs.Errorf("%w (%v)", err, s.Stopped)
	}
	return err
}

// New returns the replica with this ID, whose applied state is state.
func New(g Group, id rangedesc.ReplicaID, state State) *Replica {
	r := &Replica{group: g}
	r.status.Store(&Status{State: state, ID: id})
	return r
}

// Status returns the current status. Each change makes a new value, so two
// equal pointers mean that nothing changed in between.
func (r *Replica) Status() *Status { return r.status.Load() }

// SetLeader reports Raft's term and leader.
func (r *Replica) SetLeader(term uint64, leader rangedesc.ReplicaID) {
	r.update(func(s *Status) { s.Term, s.Leader = term, leader })
}

// Applied reports that the log is applied up to the entry with this index and term.
func (r *Replica) Applied(index, term uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	newTerm := term != r.appliedTerm
	r.applied, r.appliedTerm = index, term
	if r.settle() || newTerm {
		r.publish(new(*r.Status()))
	}
}

// AppliedTxn reports the entry of a transaction: the state after it, and the
// error with which State.Apply rejected it, if it did.
func (r *Replica) AppliedTxn(index, term uint64, state State, rejected error) {
	if errors.Is(rejected, ErrHalt) { // That is no rejection, and the host should have stopped.
		r.Stop(rejected, nil)
		return
	}
	r.update(func(s *Status) {
		s.State, r.applied, r.appliedTerm = state, index, term
		// A term has one leader, which has one proposal in flight.
		if p := r.proposal; p != nil && p.term == term {
			r.resolve(rejected)
		}
		r.settle()
	})
}

// Restored reports a snapshot, which ends at this index and term.
func (r *Replica) Restored(index, term uint64, state State) {
	r.update(func(s *Status) {
		s.State, r.applied, r.appliedTerm = state, index, term
		r.settleBySnapshot(state)
	})
}

// Stop ends the replica and all that waits on it. If it was removed, proof is
// the descriptor that shows so. Otherwise proof is nil.
func (r *Replica) Stop(why error, proof *rangedesc.Descriptor) {
	if why == nil {
		why = base.ErrClosed
	}
	r.update(func(s *Status) {
		s.Stopped = why
		if proof != nil {
			s.Desc = *proof
		}
		r.lose(fmt.Sprintf("stopped: %v", why))
	})
}

// Progressed reports that Group.Progress may have changed.
func (r *Replica) Progressed() { r.progressed.Raise() }

func (r *Replica) update(change func(*Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := new(*r.Status())
	change(s)
	r.publish(s)
}

// publish takes a fresh copy of the status.
func (r *Replica) publish(s *Status) {
	if s.Stopped != nil {
		s.Leader = 0
	}
	s.Leading = s.Leader != 0 && s.Leader == s.ID && r.appliedTerm == s.Term
	if r.lost != nil && s.Leading && s.Term > r.lost.term {
		r.lost = nil // A leader's state holds all that will ever commit from earlier terms.
	}
	s.InDoubt = 0
	if p := cmp.Or(r.proposal, r.lost); p != nil && p.txn.Decides {
		s.InDoubt = p.txn.Op
	}
	r.status.Store(s)
	if o := r.owner; o != nil && !o.holds(s) {
		o.depose(s.NotLeader())
		if o.successor == nil && s.Term > o.term && s.Leader != 0 {
			o.successor = s
		}
	}
	if r.onAbandoned != nil && r.abandoned(s) {
		r.onAbandoned()
	}
	r.changed.Raise()
}

// Await returns the first status of which done is true. It fails with
// ErrNotLeader if the replica stops or stays without a leader for some seconds,
// and with ctx's error if ctx ends. done must not call the replica.
func (r *Replica) Await(ctx context.Context, done func(*Status) bool) (*Status, error) {
	var leaderless <-chan time.Time
	for {
		r.mu.Lock()
		s := r.Status()
		ok, changed := done(s), r.changed.Next()
		r.mu.Unlock()
		switch {
		case ok:
			return s, nil
		case s.Stopped != nil:
			return s, s.NotLeader()
		case s.Leader != 0:
			leaderless = nil
		case leaderless == nil:
			leaderless = time.After(leaderlessWait)
		}
		select {
		case <-changed:
		case <-leaderless:
			return s, s.NotLeader()
		case <-ctx.Done():
			return s, ctx.Err()
		}
	}
}
