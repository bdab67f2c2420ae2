package route

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

// View returns the cluster as the nodes now describe it.
func (r *Router) View(ctx context.Context) (*cluster.View, []cluster.Store, error) {
	stores, err := r.Stores(ctx)
	if err != nil {
		return nil, nil, err
	}
	return cluster.NewView(cluster.Effective(r.directory.Record().Policy), stores, time.Now()), stores, nil
}

// backlog is the ranges that background work has yet to deal with.
type backlog struct {
	reasons []string
	stuck   int           // How many of them cannot be dealt with as things are.
	time    time.Duration // What the changes may take, one after another.
}

func (b *backlog) add(report wire.Report, reason string, stuck bool) {
	if report.Trouble != "" && !strings.Contains(reason, report.Trouble) {
		reason += " (" + report.Trouble + ")"
	}
	b.reasons, b.time = append(b.reasons, fmt.Sprintf("%v: %s", report.Desc.RangeID, reason)), b.time+learner.DefaultChangeTimeout(report.Bytes)
	if stuck {
		b.stuck++
	}
}

func (b *backlog) String() string {
	const shown = 10
	text := strings.Join(b.reasons[:min(len(b.reasons), shown)], "; ")
	if len(b.reasons) > shown {
		text += fmt.Sprintf("; and %d more", len(b.reasons)-shown)
	}
	return text
}

// await watches the cluster until judge finds no backlog. It gives up when all of
// the backlog has been stuck for patience. It also gives up when ctx ends, or if
// that has no deadline, after the time that the first backlog may take.
func (r *Router) await(ctx context.Context, patience time.Duration, judge func(*cluster.View, wire.Report, *backlog), seen func(left int)) error {
	look := func(ctx context.Context, confirmed bool) (*backlog, error) {
		view, _, err := r.View(ctx)
		var survey Survey
		if err == nil && confirmed {
			survey.Ranges, err = r.Ranges(ctx, rangedesc.Span{})
		} else if err == nil {
			survey, err = r.Survey(ctx, rangedesc.Span{}) // It wakes no range.
		}
		b := new(backlog)
		for _, gap := range survey.Gaps {
			b.reasons = append(b.reasons, fmt.Sprintf("no replica of %v answers", gap))
		}
		for _, report := range survey.Ranges {
			judge(view, report, b)
		}
		return b, err
	}
	last, hopeful := "the cluster was not seen", time.Now()
	for try := 1; ; try++ {
		b, err := look(ctx, false)
		if err == nil && len(b.reasons) == 0 {
			b, err = look(ctx, true)
		}
		if _, bounded := ctx.Deadline(); !bounded {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Minute+cluster.Effective(r.directory.Record().Policy).DeadAfter+b.time)
			defer cancel()
		}
		switch {
		case errors.Is(err, base.ErrClosed):
			return err
		case err != nil && ctx.Err() == nil:
			last, hopeful = err.Error(), time.Now()
		case err == nil:
			if seen(len(b.reasons)); len(b.reasons) == 0 {
				return nil
			}
			if last = b.String(); b.stuck < len(b.reasons) {
				hopeful = time.Now()
			} else if time.Since(hopeful) >= patience {
				return fmt.Errorf("%w: %s", base.ErrUnplaceable, last)
			}
		}
		if err := (retry.Options{InitialBackoff: 5 * time.Millisecond}).Wait(ctx, try); err != nil {
			return fmt.Errorf("%w while waiting for this: %s", err, last)
		}
	}
}

// WaitReplicated returns once every range meets the policy.
func (r *Router) WaitReplicated(ctx context.Context) error {
	// Nodes may still be joining, so a policy that cannot be met is given a while.
	patience := 30 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		patience = time.Until(deadline)
	}
	record, err := r.Record(ctx, nil)
	if err != nil {
		return fmt.Errorf("reading the policy: %w", err)
	}
	return r.await(ctx, patience, func(view *cluster.View, report wire.Report, b *backlog) {
		now := RangeOf(report)
		if lack := view.Lack(now); lack != "" {
			verdict := view.Repair(view.Range(now), nil)
			b.add(report, lack, lack == verdict.Unmet && len(verdict.To.Voters) == 0)
		} else if report.Cut < record.Version && len(view.Boundaries(now.Desc.Span)) > 0 {
			b.add(report, "it has yet to be split at a rule's boundary", false)
		}
	}, func(int) {})
}

// Drain marks a store as draining, and returns once no range has a replica there.
func (r *Router) Drain(ctx context.Context, id rangedesc.StoreID, progress func(done, total int)) error {
	if _, err := r.Record(ctx, &wire.RecordChange{Drain: id}); err != nil {
		return err
	}
	total := 0
	err := r.await(ctx, cluster.LiveFor, func(view *cluster.View, report wire.Report, b *backlog) {
		if _, there := report.Desc.OnStore(id); !there {
			return
		}
		if !view.Store(id).Draining {
			b.add(report, "the store has been undrained", true)
			return
		}
		// It is stuck only if neither the policy's counts nor its own let it move.
		now := RangeOf(report)
		kept, wanted := view.Drain(now, nil), view.Repair(view.Range(now), nil)
		if stuck := kept.Unmet != "" && len(kept.To.Voters) == 0 && !report.Desc.Changing(); stuck {
			b.add(report, "it has nowhere to go: "+kept.Unmet, len(wanted.To.Voters) == 0 || report.Unmanaged)
		} else {
			b.add(report, "it has yet to move", false)
		}
	}, func(left int) {
		if total = max(total, left); progress != nil {
			progress(total-left, total)
		}
	})
	if err != nil {
		return fmt.Errorf("%v is not empty, and goes on draining until Undrain: %w", id, err)
	}
	return nil
}
