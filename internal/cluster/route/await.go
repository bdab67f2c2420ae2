package route

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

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

// wish is what a caller waits for.
type wish struct {
	judge func(*cluster.View, wire.Report, *backlog)
	// patience is how long all of the backlog may be stuck.
	patience time.Duration
	// witness, if set, is the one store that matters. While it is live it answers
	// for all that it has, so the wish needs no word of the other ranges.
	witness rangedesc.StoreID
	seen    func(left int) // Optional.
}

// look finds the backlog. Unless it is to be confirmed by quorums, it wakes no range.
func (r *Router) look(ctx context.Context, w wish, confirmed bool) (*backlog, error) {
	b := new(backlog)
	view, _, err := r.View(ctx)
	if err != nil {
		return b, err
	}
	var survey Survey
	if confirmed {
		survey.Ranges, err = r.Ranges(ctx, rangedesc.Span{})
	} else {
		survey, err = r.Survey(ctx, rangedesc.Span{})
	}
	if view.Halted = survey.Halted; view.Store(w.witness).Live {
		if survey.Gaps = nil; len(survey.Ranges) > 0 && errors.Is(err, base.ErrUnavailable) && ctx.Err() == nil {
			err = nil
		}
	}
	for _, gap := range survey.Gaps {
		b.reasons = append(b.reasons, fmt.Sprintf("no replica of %v answers", gap))
	}
	for _, report := range survey.Ranges {
		w.judge(view, report, b)
	}
	return b, err
}

// await watches the cluster until there is no backlog, or the wish's patience
// runs out. It also gives up when ctx ends, or if that has no deadline, after the
// time that the first backlog may take.
func (r *Router) await(ctx context.Context, w wish) error {
	const longestOutage = 24 * time.Hour // A longer DeadAfter is as good as never.
	last, hopeful := "the cluster was not seen", time.Now()
	for try := 1; ; try++ {
		b, err := r.look(ctx, w, false)
		if err == nil && len(b.reasons) == 0 {
			b, err = r.look(ctx, w, true)
		}
		if _, bounded := ctx.Deadline(); !bounded {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Minute+min(cluster.Effective(r.directory.Record().Policy).DeadAfter, longestOutage)+b.time)
			defer cancel()
		}
		switch {
		case errors.Is(err, base.ErrClosed):
			return err
		case err != nil && ctx.Err() == nil:
			last, hopeful = err.Error(), time.Now()
		case err == nil:
			if w.seen != nil {
				w.seen(len(b.reasons))
			}
			if len(b.reasons) == 0 {
				return nil
			}
			if last = b.String(); b.stuck < len(b.reasons) {
				hopeful = time.Now()
			} else if time.Since(hopeful) >= w.patience {
				return errors.Newf("%w: %s", base.ErrUnplaceable, last)
			}
		}
		if err := (retry.Options{InitialBackoff: 5 * time.Millisecond}).Wait(ctx, try); err != nil {
			return errors.Newf("%w while waiting for this: %s", err, last)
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
		return errors.Wrap(err, "reading the policy")
	}
	return r.await(ctx, wish{patience: patience, judge: func(view *cluster.View, report wire.Report, b *backlog) {
		now := RangeOf(report)
		lack, verdict := view.Lack(now), view.Repair(view.Range(now), nil)
		uncut := report.Cut < record.Version && len(view.Boundaries(now.Desc.Span)) > 0
		if uncut && report.Leader != 0 {
			lack = "it has yet to be split at a rule's boundary"
		}
		switch due := uncut || len(verdict.To.Voters) > 0; {
		case lack == "":
		case due && report.Unmanaged && report.Activity == nil && !view.Draining(now.Desc):
			b.add(report, lack+", and its leader's node is Manual", true)
		default:
			b.add(report, lack, !due && lack == verdict.Unmet)
		}
	}})
}

// Drain marks a store as draining, and returns once no range has a replica there.
func (r *Router) Drain(ctx context.Context, id rangedesc.StoreID, progress func(done, total int)) error {
	w := wish{patience: cluster.LiveFor, witness: id}
	w.judge = func(view *cluster.View, report wire.Report, b *backlog) {
		if _, there := report.Desc.OnStore(id); !there {
			return
		}
		if !view.Store(id).Draining {
			b.add(report, "the store has been undrained", true)
			return
		}
		verdict := view.Repair(view.Range(RangeOf(report)), nil)
		if report.Unmanaged {
			verdict = view.Evict(view.Range(RangeOf(report)), nil)
		}
		if verdict.Unmet != "" && len(verdict.To.Voters) == 0 && !report.Desc.Changing() {
			b.add(report, "it has nowhere to go: "+verdict.Unmet, true)
		} else {
			b.add(report, "it has yet to move", false)
		}
	}
	if progress != nil {
		// Moves start with the mark, so count first. A look that fails counts nothing.
		b, _ := r.look(ctx, w, false)
		done, before := 0, len(b.reasons)
		w.seen = func(left int) {
			done, before = done+max(before-left, 0), left
			progress(done, done+left)
		}
	}
	if _, err := r.Record(ctx, &wire.RecordChange{Drain: id}); err != nil {
		return err
	}
	if err := r.await(ctx, w); err != nil {
		return errors.Wrapf(err, "%v is not empty, and goes on draining until Undrain", id)
	}
	return nil
}
