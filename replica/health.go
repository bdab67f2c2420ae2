package replica

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
)

// Health is how far a replica can be relied on. Greater is worse.
type Health int

const (
	// CaughtUp is a replica that could take over at once.
	CaughtUp Health = iota
	// Unproven is one that is not known to be behind, but has yet to show that it is not:
	// its leader is new, or it was behind a moment ago.
	Unproven
	// Behind is one that answers, and needs time before it could serve.
	Behind
	// Unfit is one that will not catch up until something is mended.
	Unfit
)

// BehindAfter is the lag from which a replica is [Behind].
const BehindAfter = 2 * time.Second

// Judge returns the health of a replica on a store. Unless that is CaughtUp, why ends a
// sentence that starts with the replica. Everything that asks whether a replica is well
// asks here.
func Judge(f Follower, s Store) (h Health, why string) {
	switch {
	case !s.Live:
		return Unfit, "is not live, as its leader sees it"
	case f.Silent:
		return Unfit, "does not answer its leader"
	case f.Stuck:
		return Unfit, "is stuck"
	case f.NeedsSnapshot:
		return Behind, "needs a snapshot"
	case f.Lag >= BehindAfter:
		return Behind, fmt.Sprintf("is %v behind", f.Lag.Round(time.Second))
	case f.Unproven:
		return Unproven, "has yet to show that it has caught up"
	default:
		return CaughtUp, ""
	}
}

// Ailment is a replica that is not caught up.
type Ailment struct {
	Store  rangedesc.StoreID
	Health Health
	Why    string // From Judge.
}

func (a Ailment) String() string { return fmt.Sprintf("the replica on %v %s", a.Store, a.Why) }

// Ailments is those of one range.
type Ailments []Ailment

// Fit reports whether r is neither behind nor unfit.
func (all Ailments) Fit(r rangedesc.Replica) bool {
	for _, a := range all {
		if a.Store == r.StoreID {
			return a.Health < Behind
		}
	}
	return true
}

// String names the replicas that are not Fit.
func (all Ailments) String() string {
	var parts []string
	for _, a := range all {
		if a.Health >= Behind {
			parts = append(parts, a.String())
		}
	}
	return strings.Join(parts, ", and ")
}

// Ailments judges the followers in p, which are replicas of desc.
func (p Progress) Ailments(desc rangedesc.Descriptor, store func(rangedesc.StoreID) (Store, bool)) (all Ailments) {
	for _, r := range desc.Replicas {
		f, follows := p.Followers[r.ReplicaID]
		if !follows {
			continue
		}
		s, _ := store(r.StoreID)
		if health, why := Judge(f, s); health != CaughtUp {
			all = append(all, Ailment{Store: r.StoreID, Health: health, Why: why})
		}
	}
	return all
}

// fitWait is how long an operation waits for replicas that are behind. A leader slows its
// writes for a quorum, so one that is merely busy needs less.
const fitWait = 5 * time.Second

// AwaitFit gives the range's replicas a few seconds to become fit enough. It returns
// nil if they do, and otherwise what ails them.
func (o *Owner) AwaitFit(ctx context.Context, enough func(fit func(rangedesc.Replica) bool) bool) (Ailments, error) {
	wait, cancel := context.WithTimeout(ctx, fitWait)
	defer cancel()
	var ailments Ailments
	err := o.AwaitProgress(wait, false, func(_, now Progress) bool {
		ailments = now.Ailments(o.Status().Desc, o.Group().Store)
		return enough(ailments.Fit)
	})
	if ailments != nil && ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return ailments, nil
	}
	return nil, errors.Wrap(err, "waiting for replicas to catch up")
}
