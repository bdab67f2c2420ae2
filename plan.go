package rangekit

import (
	"context"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// Plan is what an operation would do to the cluster as it is now. The real one plans afresh, so
// it may choose other stores among those that are as good. Making a plan changes nothing, needs
// no quorum and wakes no range.
type Plan struct {
	Moves       []Move // In key order.
	Unplaceable []Unplaceable
	Splits      int // For rules' bounds and for MaxRangeBytes. It is too high if single records are over that.
}

// Move is one range's change of stores, roles or leader.
type Move struct {
	Range RangeInfo
	To    rangedesc.Placement
	Bytes int64 // What it would copy: the range's size, for each store that gains a replica.
}

// Unplaceable is a range that would not end where it should, even after its Move if it has one.
type Unplaceable struct {
	Range RangeInfo
	Why   string
}

// Bytes returns what all the moves would copy.
func (p Plan) Bytes() (sum int64) {
	for _, m := range p.Moves {
		sum += m.Bytes
	}
	return sum
}

// PlanScatter returns what Scatter would do.
func (c *Client) PlanScatter(ctx context.Context, span rangedesc.Span, o scatter.Options) (Plan, error) {
	return planOf(c.router.PlanScatter(ctx, span, o))
}

// PlanDrain returns what Drain would do.
func (c *Client) PlanDrain(ctx context.Context, store rangedesc.StoreID) (Plan, error) {
	return planOf(c.router.PlanDrain(ctx, store))
}

// PlanPolicy returns what the cluster would do to meet p, and refuses p if SetPolicy would find it
// invalid. A range that a rule's bound cuts appears as its parts, each with its ID and an equal share
// of its bytes. Merges, and the balancing that may follow, are left out.
func (c *Client) PlanPolicy(ctx context.Context, p Policy) (Plan, error) {
	return planOf(c.router.PlanPolicy(ctx, p.stored()))
}

func planOf(plan route.Plan, err error) (Plan, error) {
	public := Plan{Splits: plan.Splits}
	for _, m := range plan.Moves {
		public.Moves = append(public.Moves, Move{Range: RangeInfo(m.Range), To: m.To, Bytes: m.Bytes})
	}
	for _, u := range plan.Unplaceable {
		public.Unplaceable = append(public.Unplaceable, Unplaceable{Range: RangeInfo(u.Range), Why: u.Why})
	}
	return public, err
}
