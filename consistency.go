package rangekit

import (
	"context"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// CheckResult is the consistency check of one range.
type CheckResult struct {
	Desc rangedesc.Descriptor
	// Differing has the stores whose replicas differ from the majority, or all if
	// there is no majority.
	Differing []rangedesc.StoreID
	// Err is [ErrInconsistent] if any differ, and also says which replicas could not be checked.
	Err error
}

// CheckConsistency has the replicas of each range that overlaps span hash their
// data at one log index, and compares them. Ranges go on serving meanwhile. It
// returns an error if any range has one, and the results even then.
func (c *Client) CheckConsistency(ctx context.Context, span rangedesc.Span) ([]CheckResult, error) {
	const atOnce, shown = 4, 5
	ranges, listErr := c.router.Ranges(ctx, span)
	results := make([]CheckResult, len(ranges))
	var g errgroup.Group
	g.SetLimit(atOnce)
	for i, r := range ranges {
		g.Go(func() error {
			results[i] = c.checkRange(ctx, r)
			return nil
		})
	}
	_ = g.Wait() // Errors are in the results.
	var differ, unchecked []error
	for _, r := range results {
		err := errors.Wrapf(r.Err, "%v", r.Desc.RangeID)
		switch {
		case len(r.Differing) > 0:
			differ = append(differ, err)
		case err != nil:
			unchecked = append(unchecked, err)
		}
	}
	failed := append(differ, unchecked...)
	if len(failed) == 0 {
		return results, listErr
	}
	first := errs.Join(failed[:min(len(failed), shown)]...)
	return results, errors.Wrapf(first, "%d of %d ranges failed the check", len(failed), len(results))
}

func (c *Client) checkRange(ctx context.Context, r wire.Report) CheckResult {
	if r.Leader == 0 {
		return CheckResult{Desc: r.Desc.Clone(), Err: errors.Newf("%w: it has no leader", ErrUnavailable)}
	}
	result := CheckResult(c.router.Check(ctx, r))
	result.Err = publicError(result.Err)
	return result
}
