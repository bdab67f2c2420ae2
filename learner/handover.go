package learner

import (
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// handOverWait bounds one try at handing over, catching up included.
const handOverWait = 2 * time.Second

// transfer has the voter on a store lead.
func (op *operation) transfer(ctx context.Context, store rangedesc.StoreID) error {
	s := op.owner.Status()
	to, present := s.Desc.OnStore(store)
	_, known := op.owner.Group().Store(store)
	switch {
	case !present && !known:
		return base.UnknownStore(store)
	case !present || !to.Type.VotesAfter():
		return errors.Newf("%w: %v is absent from the voters of %v", replica.ErrInvalidChange, store, s.Desc.RangeID)
	case s.Leader == to.ReplicaID:
		return nil
	case !s.Leading:
		return s.NotLeader()
	}
	op.owner.Step(ctx, StepHandOver)
	var err error
	for range 2 { // Raft does not repeat the message that starts a hand-over.
		if err = op.handOver(ctx, to); err == nil || ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return errs.Classify(replica.ErrUnsafeChange, &StoreError{Store: store, Err: errors.New("it did not take the leadership")})
}

// abdicate passes the leadership to any voter of the new configuration, the
// heir if it can. It always ends in an error, at best ErrNotLeader: what is
// left of the change is the next leader's work.
func (op *operation) abdicate(ctx context.Context, desc rangedesc.Descriptor) error {
	progress, err := op.owner.Group().Progress(ctx, false)
	if err != nil {
		return err
	}
	ailments := progress.Ailments(desc, op.owner.Group().Store)
	var fit, unfit []rangedesc.StoreID
	for _, store := range desc.Placement(op.heir).Voters {
		if ailments.Fit(rangedesc.Replica{StoreID: store}) {
			fit = append(fit, store)
		} else {
			unfit = append(unfit, store)
		}
	}
	voters := slices.Concat(fit, unfit)
	err = errs.Errorf("%w: no voter of %v is live", replica.ErrUnsafeChange, desc)
	for _, store := range slices.Concat(voters, voters) {
		to, _ := desc.OnStore(store)
		if !op.live(to) {
			continue
		}
		err = op.handOver(ctx, to)
		if s := op.owner.Status(); err == nil || !s.Leading {
			return s.NotLeader()
		}
		if ctx.Err() != nil {
			break
		}
	}
	return err
}

// handOver makes one try. Writes wait while it is under way, so it starts only
// once the target has caught up.
func (op *operation) handOver(ctx context.Context, to rangedesc.Replica) error {
	if !op.live(to) {
		return notLive(to.StoreID)
	}
	ctx, cancel := context.WithTimeout(ctx, handOverWait)
	defer cancel()
	err := op.checkFit(ctx, to)
	if err == nil {
		err = op.catchUp(ctx, to)
	}
	if err == nil {
		err = op.owner.Group().HandOver(ctx, to)
	}
	if err == nil {
		op.successor, err = op.owner.AwaitSuccessor(ctx)
	}
	if s := op.owner.Status(); err == nil && op.successor != to.StoreID || err != nil && !s.Leading {
		return s.NotLeader()
	}
	if err != nil {
		return errors.Wrapf(err, "handing over to %v", to.StoreID)
	}
	return nil
}

// checkFit waits for a replica that is behind or unfit, and names it if it stays so.
func (op *operation) checkFit(ctx context.Context, r rangedesc.Replica) error {
	var health replica.Health
	var why string
	err := op.owner.AwaitProgress(ctx, false, func(_, now replica.Progress) bool {
		store, _ := op.owner.Group().Store(r.StoreID)
		health, why = replica.Judge(now.Followers[r.ReplicaID], store)
		return health < replica.Behind
	})
	if health >= replica.Behind && errors.Is(err, context.DeadlineExceeded) {
		return errs.Classify(replica.ErrUnsafeChange, &StoreError{Store: r.StoreID, Err: errs.Errorf("its replica %s", why)})
	}
	return err
}
