package learner

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// answerWait is how long a replica has to answer a ping, and pings is how many
// it is sent, in case one is lost.
const (
	answerWait = 500 * time.Millisecond
	pings      = 4
)

// check plans the change, and refuses it unless the live stores are a quorum
// before and after it.
func (op *operation) check(start rangedesc.Descriptor, changes []rangedesc.Change) (rangedesc.Plan, error) {
	plan, err := start.Plan(changes, func(id rangedesc.StoreID) (rangedesc.NodeID, bool) {
		s, known := op.owner.Group().Store(id)
		return s.Node, known
	})
	if err != nil {
		return plan, err
	}
	for _, r := range gaining(plan) {
		if !op.live(r) {
			return plan, notLive(r.StoreID)
		}
	}
	if !plan.Swapped.HasQuorum(op.live) {
		return plan, unsafe(plan.Swapped, op.live)
	}
	return plan, nil
}

func notLive(store rangedesc.StoreID) error {
	return errs.Classify(replica.ErrUnsafeChange, &StoreError{Store: store, Err: errors.New("the store is not live")})
}

func (op *operation) live(r rangedesc.Replica) bool {
	s, _ := op.owner.Group().Store(r.StoreID)
	return s.Live
}

// keepFitQuorum refuses to trade a quorum that is caught up for one that is not. A range
// that has no such quorum may still change, since that is how it gets one.
func (op *operation) keepFitQuorum(ctx context.Context, start, swapped rangedesc.Descriptor) error {
	end := swapped
	if end.Joint() {
		end = end.Leave()
	}
	ailments, err := op.owner.AwaitFit(ctx, func(fit func(rangedesc.Replica) bool) bool {
		// A lost live quorum is for confirmQuorum to refuse, at once.
		return end.HasQuorum(fit) || !start.HasQuorum(fit) || !swapped.HasQuorum(op.live)
	})
	if ailments != nil {
		return errs.Errorf("%w: %v would have no quorum that is caught up, as %v", replica.ErrUnsafeChange, start.RangeID, ailments)
	}
	return err
}

// confirmQuorum repeats the check just before the swap. Liveness lags a failure
// by seconds, so only replicas that answer now are counted.
func (op *operation) confirmQuorum(ctx context.Context, swapped rangedesc.Descriptor) error {
	up, err := op.poll(ctx, func(up func(rangedesc.Replica) bool) bool { return swapped.HasQuorum(up) })
	if err == nil && !swapped.HasQuorum(up) {
		return unsafe(swapped, up)
	}
	return err
}

// poll pings the followers until enough have answered, or it is plain that they
// will not, and returns who did.
func (op *operation) poll(
	ctx context.Context, enough func(up func(rangedesc.Replica) bool) bool,
) (up func(rangedesc.Replica) bool, err error) {
	answered := map[rangedesc.ReplicaID]bool{op.owner.Status().ID: true}
	up = func(r rangedesc.Replica) bool { return answered[r.ReplicaID] }
	for i := 0; i < pings && !enough(up) && enough(op.live); i++ {
		wait, cancel := context.WithTimeout(ctx, answerWait)
		err = op.owner.AwaitProgress(wait, true, func(first, now replica.Progress) bool {
			for id, f := range now.Followers {
				answered[id] = answered[id] || f.Answers > first.Followers[id].Answers
			}
			return enough(up)
		})
		cancel()
		if err != nil && (ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded)) {
			return nil, errors.Wrap(err, "checking who is live")
		}
	}
	if !enough(op.live) {
		return op.live, nil
	}
	return up, nil
}

func unsafe(d rangedesc.Descriptor, up func(rangedesc.Replica) bool) error {
	var down []rangedesc.StoreID
	for _, r := range d.Replicas {
		if (r.Type.VotesBefore() || r.Type.VotesAfter()) && !up(r) {
			down = append(down, r.StoreID)
		}
	}
	return errors.Newf("%w: %v would lose its live quorum, as %v do not answer", replica.ErrUnsafeChange, d.RangeID, down)
}
