package route

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
)

// Checked is the consistency check of one range.
type Checked struct {
	Desc      rangedesc.Descriptor
	Differing []rangedesc.StoreID
	Err       error
}

// Check has the replicas of a range hash their state at one log index, and
// compares them. It takes as long as a change of the range may.
func (r *Router) Check(ctx context.Context, of wire.Report) Checked {
	ctx, cancel := context.WithTimeout(ctx, learner.DefaultChangeTimeout(of.TotalBytes()))
	defer cancel()
	req := wire.Request{Kind: wire.KindCheck, Span: of.Desc.Span, Admin: new(wire.Admin)}
	taken, err := r.Request(ctx, new(req))
	now, err := r.firstReport(taken, err)
	if err != nil {
		return Checked{Desc: of.Desc, Err: err}
	}
	req = wire.Request{Kind: wire.KindChecksum, Span: now.Desc.Span, Admin: &wire.Admin{Op: taken.Check, Range: now.Desc.RangeID}}
	// Each replica's goroutine writes only its own element of these.
	sums := make([]wire.Report, len(now.Desc.Replicas))
	failures := make([]error, len(now.Desc.Replicas))
	var asks sync.WaitGroup
	for i, to := range now.Desc.Replicas {
		if to.Type == rangedesc.Learner {
			continue // It may have no data yet.
		}
		asks.Go(func() {
			ctx := ctx
			s, _, _ := r.directory.Store(to.StoreID)
			if !s.Live { // It may have come back a moment ago, so it is asked, but not waited for.
				const moment = 200 * time.Millisecond
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, moment)
				defer cancel()
			}
			resp, err := r.Replica(ctx, to, req)
			if err != nil && !s.Live {
				failures[i] = errors.Newf("%w: %v was not checked, as it is not live", base.ErrUnavailable, to.StoreID)
				return
			}
			if err != nil || len(resp.Reports) == 0 {
				failures[i] = errors.Wrapf(cmp.Or(err, base.ErrUnavailable), "%v was not checked", to.StoreID)
				return
			}
			sums[i] = resp.Reports[0]
		})
	}
	asks.Wait()
	differing, err := outliers(sums)
	return Checked{Desc: now.Desc.Clone(), Differing: differing, Err: errs.Join(err, errs.Join(failures...))}
}

// outliers returns the stores that do not have the checksum that most have. If no
// checksum has a majority, there is no telling who is right, and it returns all.
func outliers(sums []wire.Report) (stores []rangedesc.StoreID, err error) {
	votes := map[string]int{} // By checksum.
	answered := 0
	for _, sum := range sums {
		if sum.Store != 0 && sum.Trouble == "" {
			votes[string(sum.Checksum)]++
			answered++
		}
	}
	notes := ""
	for _, sum := range sums {
		if sum.Trouble != "" {
			notes += fmt.Sprintf("; on %v %s", sum.Store, sum.Trouble)
		}
		if sum.Store != 0 && (sum.Trouble != "" || 2*votes[string(sum.Checksum)] <= answered) {
			stores = append(stores, sum.Store)
		}
	}
	if len(stores) > 0 {
		err = errs.Errorf("%w: the replicas on %v differ from the rest%s", base.ErrInconsistent, stores, notes)
	}
	return stores, err
}
