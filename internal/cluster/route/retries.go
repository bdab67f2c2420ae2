package route

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/retry"
)

// action is what one of the router's loops repeats.
type action int

const (
	callLeader   action = iota // Send a request to its range's leader.
	callReplica                // Ask one replica a question.
	runOperation               // Run an operation from its start, which is a loop of callLeader.
	editPolicy                 // Read the policy, edit it and write it back.
	greetSeeds                 // Find the cluster, for Dial.
	pollCluster                // Look at the cluster, for WaitReplicated or Drain.
)

// mayRetry reports whether an action that ended with err may be tried again. Every
// loop of this package that has an error to judge asks here. req is the request of
// callLeader or runOperation, and the other actions ignore it.
func mayRetry(a action, req *wire.Request, err error) bool {
	if err == nil {
		return false
	}
	ambiguous := errors.Is(err, base.ErrAmbiguous)
	switch a {
	case callLeader:
		if !ambiguous || !changes(req) {
			return unserved(err)
		}
		// It may have run, so it is repeated only if running twice is the same as once.
		// That is so of all but a write without an ID. A repeat cannot settle the doubt
		// if every replica will halt on it, or if the range has forgotten the first try.
		idempotent := req.Kind != wire.KindWrite || len(req.ID) > 0
		halts := errors.Is(err, base.ErrHalt) && !errors.Is(err, base.ErrStoreFailing)
		return idempotent && !halts && !errors.Is(err, base.ErrDescriptorChanged)
	case callReplica:
		// No other replica will do, so a refusal is final.
		return ambiguous || base.Bounced(err)
	case runOperation:
		// A merge can get in after an operation owns the range and before it proposes. If
		// the operation expects no descriptor, it is still right. If it does, it waits for
		// the merge to end, which may leave the descriptor as it was.
		if req.Admin.Yield || ambiguous || errors.Is(err, context.DeadlineExceeded) {
			return false
		}
		if req.Admin.Expected == nil {
			return errors.IsAny(err, base.ErrDescriptorChanged, base.ErrBusy)
		}
		return errors.Is(err, base.ErrBusy) && !errors.Is(err, base.ErrSnapshotFailed)
	case editPolicy:
		return errors.Is(err, base.ErrPolicyChanged)
	case greetSeeds:
		return !errors.Is(err, base.ErrRefused)
	case pollCluster:
		return !errors.Is(err, base.ErrClosed)
	default:
		return false
	}
}

// unserved reports whether err is about the store that was tried and not about the
// request, so that another replica might serve it. A connection is refused when an
// old address leads to another cluster, but a call that one node refuses as invalid,
// all will.
func unserved(err error) bool {
	wrongCluster := errors.Is(err, base.ErrRefused) && !errors.Is(err, base.ErrInvalidRequest)
	return wrongCluster || base.Bounced(err) || errors.Is(err, base.ErrAmbiguous)
}

// callBackoff paces the tries of a call. The first few follow at once, since a
// redirect usually leads straight to the leader.
func callBackoff() retry.Options {
	return retry.Options{ImmediateRetries: 3, InitialBackoff: time.Millisecond, MaxBackoff: 200 * time.Millisecond}
}

// listBackoff paces a listing. It slows down sooner, since each try asks every node.
func listBackoff() retry.Options {
	return retry.Options{ImmediateRetries: 1, InitialBackoff: time.Millisecond, Multiplier: 4, MaxBackoff: 200 * time.Millisecond}
}

// errNoTry stands for the last try of a loop whose context ended before its first.
var errNoTry = errors.New("there was no time for one")

// changes reports whether req leaves anything behind that a caller could see.
func changes(req *wire.Request) bool {
	return req.Kind == wire.KindWrite || req.Kind == wire.KindIngest || req.Kind == wire.KindTxn ||
		req.Kind.Operation() || req.Admin != nil && req.Admin.Record != nil
}

// giveUp is the error of a request that stopped because of why. last is the
// error of its last try, and doubt that of a try that may have taken effect.
func giveUp(why, last, doubt error) error {
	switch {
	case doubt != nil:
		return errs.Mark(errs.Wrapf(why, "%v; gave up", doubt), base.ErrAmbiguous)
	case last == nil || errors.Is(why, context.Canceled):
		return why
	default:
		return errs.Classify(base.ErrUnavailable, errs.Errorf("%w; the last try: %v", why, last))
	}
}
