package route

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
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
	reasons []reason      // One for each range, and for each gap where no replica answers.
	stuck   int           // How many of them cannot be dealt with as things are.
	time    time.Duration // What the changes may take, one after another.
	rate    int64         // The cluster's limit on snapshots.
	policy  cluster.Policy
}

// reason is why one range, or one gap, falls short.
type reason struct{ subject, why string }

// copies returns the most snapshots that one repair of a range can need.
func (b *backlog) copies(desc rangedesc.Descriptor) int {
	goal := b.policy.Goal(desc.Span)
	return goal.Voters + goal.NonVoters
}

func (b *backlog) add(report wire.Report, why string, stuck bool) {
	if report.Trouble != "" && !strings.Contains(why, report.Trouble) {
		why += " (" + report.Trouble + ")"
	}
	b.reasons = append(b.reasons, reason{report.Desc.RangeID.String(), why})
	b.time += learner.Options{Bytes: report.TotalBytes(), Copies: b.copies(report.Desc), SnapshotRate: b.rate}.Timeout()
	if stuck {
		b.stuck++
	}
}

// String gives each reason once, with the first few of its subjects.
func (b *backlog) String() string {
	var whys []string
	subjects := map[string][]string{}
	for _, r := range b.reasons {
		if subjects[r.why] == nil {
			whys = append(whys, r.why)
		}
		subjects[r.why] = append(subjects[r.why], r.subject)
	}
	for i, why := range whys {
		whys[i] = subjects[why][0] + ": " + why
		if others := subjects[why][1:]; len(others) > 0 {
			whys[i] += " (likewise " + errs.ListFirst(others, ", ") + ")"
		}
	}
	return errs.ListFirst(whys, "; ")
}

// goal is a state of the cluster that a caller waits for.
type goal struct {
	// check adds a range to the backlog if it falls short.
	check func(*cluster.View, wire.Report, *backlog)
	// stuckTimeout is how long all of the backlog may be stuck.
	stuckTimeout time.Duration
	// store, if set, is the one store that matters. While it is live it answers for all
	// that it has, so no other range needs to answer.
	store rangedesc.StoreID
	// progress, if set, is given the size of the backlog after each poll that succeeds.
	progress func(left int)
}

// poll finds the backlog. If there seems to be none, it has quorums confirm that.
func (r *Router) poll(ctx context.Context, g goal) (*backlog, error) {
	b, err := r.findBacklog(ctx, g, false)
	if err != nil || len(b.reasons) > 0 {
		return b, err
	}
	return r.findBacklog(ctx, g, true)
}

// findBacklog wakes no range, unless it is to be confirmed by quorums. The backlog
// is never nil, and after an error has what was found.
func (r *Router) findBacklog(ctx context.Context, g goal, confirmed bool) (*backlog, error) {
	b := new(backlog)
	view, _, err := r.View(ctx)
	if err != nil {
		return b, err
	}
	b.rate, b.policy = r.directory.SnapshotRate(), view.Policy
	var survey Survey
	if confirmed {
		survey.Ranges, err = r.Ranges(ctx, rangedesc.Span{})
	} else {
		survey, err = r.Survey(ctx, rangedesc.Span{})
	}
	view.Halted = survey.Halted
	if view.Store(g.store).Live {
		survey.Gaps = nil
		if len(survey.Ranges) > 0 && errors.Is(err, base.ErrUnavailable) && ctx.Err() == nil {
			err = nil
		}
	}
	for _, gap := range survey.Gaps {
		b.reasons = append(b.reasons, reason{gap.String(), "no replica answers"})
	}
	for _, report := range survey.Ranges {
		g.check(view, report, b)
	}
	return b, err
}

// await polls the cluster until there is no backlog, or all of it has been stuck
// for the goal's stuckTimeout. It also gives up when ctx ends, or if that has no
// deadline, after the time that the first backlog may take.
func (r *Router) await(ctx context.Context, g goal) error {
	lastUnstuck := time.Now()
	b, err := r.poll(ctx, g)
	if _, bounded := ctx.Deadline(); !bounded {
		const longestOutage = 24 * time.Hour // A longer DeadAfter is as good as never.
		deadAfter := cluster.Effective(r.directory.Record().Policy).DeadAfter
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Minute+min(deadAfter, longestOutage)+b.time)
		defer cancel()
	}
	waitingFor := "the cluster was not seen"
	backoff := retry.Options{InitialBackoff: 5 * time.Millisecond}
	for try := range backoff.Attempts(ctx) {
		if try > 0 {
			b, err = r.poll(ctx, g)
		}
		if err != nil {
			if !mayRetry(pollCluster, nil, err) {
				return err
			}
			if ctx.Err() == nil { // Otherwise the error says only that.
				waitingFor = err.Error()
				lastUnstuck = time.Now()
			}
			continue
		}
		if g.progress != nil {
			g.progress(len(b.reasons))
		}
		waitingFor = b.String()
		switch {
		case len(b.reasons) == 0:
			return nil
		case b.stuck < len(b.reasons):
			lastUnstuck = time.Now()
		case time.Since(lastUnstuck) >= g.stuckTimeout:
			return errs.Errorf("%w: %s", base.ErrUnplaceable, waitingFor)
		}
	}
	return errs.Errorf("%w while waiting for this: %s", ctx.Err(), waitingFor)
}

// countdown turns the sizes of a backlog into progress that never falls. progress may be nil.
func countdown(before int, progress func(done, total int)) func(left int) {
	if progress == nil {
		return nil
	}
	done := 0
	return func(left int) {
		done += max(before-left, 0)
		before = left
		progress(done, done+left)
	}
}

// lag says which of a range's replicas has yet to catch up, by its leader's report, or is empty.
func lag(report wire.Report) string {
	for _, a := range report.Ailing() {
		if _, member := report.Desc.OnStore(a.Store); member {
			return a.String()
		}
	}
	switch {
	case report.Stuck != "":
		return fmt.Sprintf("the replica on %v is stuck", report.Store)
	case len(report.Snapshots) > 0: // A leader of protocol 1 says no more than this.
		return fmt.Sprintf("the replica on %v needs a snapshot", report.Snapshots[0].To)
	default:
		return ""
	}
}

// WaitReplicated returns once every range meets the policy, and all its replicas have caught up.
func (r *Router) WaitReplicated(ctx context.Context, progress func(done, total int)) error {
	// Nodes may still be joining, so a policy that cannot be met is given a while.
	stuckTimeout := 30 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		stuckTimeout = time.Until(deadline)
	}
	record, err := r.Record(ctx, nil)
	if err != nil {
		return errors.Wrap(err, "reading the policy")
	}
	check := func(view *cluster.View, report wire.Report, b *backlog) {
		now := RangeOf(report)
		lack := view.Lack(now)
		verdict := view.Repair(view.Range(now), nil)
		uncut := report.Cut < record.Version && len(view.Boundaries(now.Desc.Span)) > 0
		if uncut && report.Leader != 0 {
			lack = "it has yet to be split at a rule's boundary"
		}
		due := uncut || len(verdict.To.Voters) > 0 // Upkeep has something to do.
		switch {
		case lack == "" && lag(report) != "":
			b.add(report, lag(report), false)
		case lack == "":
		case due && report.Unmanaged && report.Activity == nil && !view.Draining(now.Desc):
			b.add(report, lack+", and its leader's node is Manual", true)
		default:
			b.add(report, lack, !due && lack == verdict.Unmet)
		}
	}
	return r.await(ctx, goal{check: check, stuckTimeout: stuckTimeout, progress: countdown(0, progress)})
}
