package replica

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
)

// proposal is a transaction on its way through the log. A timeout proves
// nothing about it, since its entry may still commit. Only the log does.
type proposal struct {
	txn   Txn
	term  uint64
	index uint64 // Zero until Group.Propose returns.

	resolved bool
	err      error
}

// resolve records the fate of the proposal in flight. The caller holds mu.
func (r *Replica) resolve(err error) {
	r.proposal.resolved, r.proposal.err = true, err
	r.proposal = nil
}

// passed reports whether what is applied leaves p no place to commit in later:
// it reaches p's index, or a later term.
func (r *Replica) passed(p *proposal) bool {
	return r.appliedTerm > p.term || p.index != 0 && r.applied >= p.index
}

// settle fails the proposal in flight if the log has passed it by.
func (r *Replica) settle() bool {
	if r.proposal == nil || !r.passed(r.proposal) {
		return false
	}
	r.resolve(errors.Newf("%w: the transaction lost its place in the log", ErrNotLeader))
	return true
}

// settleBySnapshot resolves the proposal in flight from a snapshot's state,
// which records only the transactions that decide an operation.
func (r *Replica) settleBySnapshot(state State) {
	switch p := r.proposal; {
	case p == nil:
	case p.txn.Decides && state.HasDecided(p.txn.Op):
		r.resolve(nil)
	case p.txn.Decides && state.Remembers(p.txn.Generation) && r.passed(p):
		r.settle()
	default:
		r.lose("caught up by snapshot")
	}
}

// lose gives up on the proposal in flight, whose fate the log will no longer tell.
func (r *Replica) lose(why string) {
	if r.proposal != nil {
		r.lost = r.proposal
		r.resolve(inDoubt(errs.Errorf("the replica %s", why)))
	}
}

// Stuck tells a replica that no longer leads that it cannot apply its log. The transaction
// in flight then ends as ambiguous, so that its caller can ask the new leader.
func (r *Replica) Stuck() { r.update(func(*Status) { r.lose("is stuck") }) }

// inDoubt is the error of a transaction whose fate is unknown. Its text leaves
// open whether the operation's is too, which only the operation can tell.
func inDoubt(cause error) error {
	return errs.Mark(errors.Wrap(cause, "the transaction was not seen to commit"), ErrAmbiguous)
}

// Commit runs a Freeze or a Thaw. They need no owner, because they come from
// the owner of the left range and the generation alone guards them.
func (r *Replica) Commit(ctx context.Context, txn Txn) error {
	s := r.Status()
	switch {
	case txn.Kind != Freeze && txn.Kind != Thaw:
		return errors.Newf("%w: only the range's owner may run a transaction of kind %d", ErrInvalidChange, txn.Kind)
	case txn.Kind == Thaw && s.Desc.Generation > txn.Generation:
		return nil
	}
	return r.commit(ctx, s.Term, txn)
}

// commit proposes txn as the leader of term and waits for its fate. Any error
// but ErrAmbiguous means that it has not applied and never will.
func (r *Replica) commit(ctx context.Context, term uint64, txn Txn) error {
	txn.Time = time.Now().UnixNano()
	p := &proposal{txn: txn, term: term}
	if err := ctx.Err(); err != nil {
		return err
	}
	var claimed bool
	s, err := r.Await(ctx, func(s *Status) bool {
		leads := s.Leading && s.Term == term
		if claimed = leads && r.proposal == nil; claimed {
			r.proposal = p
		}
		return claimed || !leads
	})
	if err != nil {
		return errors.Wrap(err, "waiting for an earlier transaction")
	} else if !claimed {
		return s.NotLeader()
	}

	index, err := r.propose(ctx, s, p)
	r.update(func(*Status) {
		if p.index = index; !p.resolved && err != nil {
			r.resolve(err)
		}
		r.settle()
	})
	if err != nil {
		return err
	}
	if _, err := r.Await(ctx, func(*Status) bool { return p.resolved }); err != nil {
		if ctx.Err() != nil {
			return inDoubt(ctx.Err())
		}
		return inDoubt(errs.Handled(err))
	}
	return p.err
}

// propose keeps out of the log what would be rejected there.
func (r *Replica) propose(ctx context.Context, s *Status, p *proposal) (uint64, error) {
	effect, err := s.Apply(p.txn)
	if err != nil {
		return 0, err
	}
	cc, err := p.txn.confChange(s.Desc.Joint() && !effect.State.Desc.Joint())
	if err != nil {
		return 0, err
	}
	return r.group.Propose(ctx, p.term, cc)
}
