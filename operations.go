package rangekit

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// caller is the reason that the history gives for these operations.
const caller = "caller"

// operate has the leader of the range that holds key run an operation.
func (c *Client) operate(ctx context.Context, kind wire.Kind, key []byte, args wire.Admin) (wire.Report, error) {
	report, err := c.router.Direct(ctx, kind, key, args, caller)
	return report, publicError(err)
}

// Split makes each key the start of a range, or with Options.SplitKey the start
// of each key's record. A boundary that exists is left as it is. Automatic
// merging leaves all of them alone. No data is copied.
//
// The keys are checked before any is used. If a range then fails, some of the
// splits may have been made, and it is safe to call again.
func (c *Client) Split(ctx context.Context, keys ...[]byte) error {
	return publicError(c.router.Split(ctx, keys, caller))
}

// SplitInHalf splits the range that holds key where that divides its bytes most
// evenly. It fails with [ErrUnsplittable] if the range holds at most one record.
func (c *Client) SplitInHalf(ctx context.Context, key []byte) error {
	_, err := c.operate(ctx, wire.KindHalve, key, wire.Admin{})
	return err
}

// Merge has the range that holds key take in its right neighbour, which it first
// moves onto the same stores. It needs every replica of both. The merge itself
// copies no data.
func (c *Client) Merge(ctx context.Context, key []byte) error {
	_, err := c.operate(ctx, wire.KindMerge, key, wire.Admin{})
	return err
}

// ChangeReplicas makes changes as one, if the range's descriptor is still
// expected, and returns the new descriptor. After any error but [ErrAmbiguous],
// the range has its old voters. A change that is cancelled too late to roll back
// is completed, and reported as a success.
func (c *Client) ChangeReplicas(ctx context.Context, expected rangedesc.Descriptor, changes ...rangedesc.Change) (rangedesc.Descriptor, error) {
	if expected.RangeID < 1 {
		return rangedesc.Descriptor{}, errors.Newf("%w: the expected descriptor is empty: take it from Ranges", ErrInvalidChange)
	}
	if len(changes) > 4*rangedesc.MaxReplicas {
		return rangedesc.Descriptor{}, errors.Newf("%w: %d changes, and a range has at most %d replicas", ErrInvalidChange, len(changes), rangedesc.MaxReplicas)
	}
	report, err := c.operate(ctx, wire.KindChange, expected.Span.Start, wire.Admin{Expected: &expected, Changes: changes})
	return report.Desc.Clone(), err
}

// Relocate moves the range that holds key to a placement in one change, all or
// nothing, and then has the first voter lead it.
func (c *Client) Relocate(ctx context.Context, key []byte, to rangedesc.Placement) error {
	if err := to.Validate(); err != nil {
		return err
	}
	_, err := c.operate(ctx, wire.KindRelocate, key, wire.Admin{Placement: to})
	return err
}

// TransferLeader has the voter on a store lead the range that holds key. It
// returns nil only once that replica leads. If that replica is behind or stuck, and
// stays so for 2 s, it fails with [ErrUnsafeChange].
func (c *Client) TransferLeader(ctx context.Context, key []byte, to rangedesc.StoreID) error {
	_, err := c.operate(ctx, wire.KindTransfer, key, wire.Admin{Placement: rangedesc.Placement{Voters: []rangedesc.StoreID{to}}})
	return err
}

// Cancel ends the operation that has the range that holds key, as its own deadline would, and
// returns once it has ended. Its caller gets [ErrCancelled]. One that is too far on to roll back
// is completed instead, and History says which. With no operation, it fails with [ErrNoOperation].
// If the operation ends or loses its leader meanwhile, it fails with [ErrAmbiguous], since the
// operation's caller may start it again.
//
// Operations that are queued then take their turns, and the cluster tries its own work again.
func (c *Client) Cancel(ctx context.Context, key []byte) error { return c.router.Cancel(ctx, key) }

// Scatter spreads the ranges that overlap span over the live stores, and then
// their leaders. Each range keeps its counts of replicas. Where localities and
// the policy allow, the stores end within one replica and one leader of each other.
//
// It returns an error if any range failed, and the report says which. Package
// scatter gives the worst case for its time.
func (c *Client) Scatter(ctx context.Context, span rangedesc.Span, o scatter.Options) (scatter.Report, error) {
	report, err := c.router.Scatter(ctx, span, o)
	for i := range report.Ranges {
		report.Ranges[i].Err = publicError(report.Ranges[i].Err)
	}
	return report, publicError(err)
}
