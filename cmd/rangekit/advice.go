package main

import (
	"context"
	"strings"

	"github.com/cockroachdb/errors"
	"github.com/dustin/go-humanize/english"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
)

// advice says what to do about err: its hints, or else what goes with its class. A class has
// many causes, so its advice must hold for all of them. Where that takes a look at the
// cluster, it sends the operator to a verb that looks.
func advice(err error) []string {
	if hints := errors.GetAllHints(err); len(hints) > 0 {
		return hints
	}
	for _, a := range []struct {
		class error
		hint  string
	}{
		{rangekit.ErrAmbiguous, `It may have taken effect, or may yet. Look with "rangekit get" or "rangekit ranges" before you repeat it.`},
		{rangekit.ErrCancelled, `See where that left the range with "rangekit history".`},
		{context.Canceled, ""},
		{rangekit.ErrConflict, `Import into an empty cluster, or delete the keys whose values are to be replaced. Running it again keeps what it has imported.`},
		{rangekit.ErrSpansRanges, `Keep its keys within one of the ranges that "rangekit ranges" lists, or join those with "rangekit merge". The policy may split them again.`},
		{rangekit.ErrInconsistent, `Move those ranges off the stores that differ with "rangekit relocate", and check those disks. If every replica is named, none is known to be right.`},
		{rangekit.ErrUnavailable, `See why, and what to do about it, with "rangekit ranges".`},
		{rangekit.ErrUnsafeChange, `See which stores are not live with "rangekit stores", and which replicas are halted or behind with "rangekit ranges".`},
		{errTimeout, `Try again with a longer --timeout, or see what holds it up with "rangekit ranges".`},
		{rangekit.ErrSnapshotFailed, `Check the new store's state and free space with "rangekit stores", and try again.`},
		{rangekit.ErrBusy, `See what has the range with "rangekit ranges", and try again when that has ended, or end it with "rangekit cancel".`},
		{rangekit.ErrDescriptorChanged, `The range changed meanwhile. Look at it with "rangekit ranges", and try again.`},
		{rangekit.ErrUnplaceable, `Compare "rangekit policy" with "rangekit stores". Each replica of a range needs a node of its own, with a store that is live, has room, is not draining and meets the rules.`},
		{rangekit.ErrUnsplittable, `No split would divide its data, since a record is never cut. Its replicas can still be moved, with "rangekit relocate".`},
		{context.DeadlineExceeded, `See what holds it up with "rangekit ranges".`},
	} {
		if errors.Is(err, a.class) {
			return errors.GetAllHints(errors.WithHint(err, a.hint))
		}
	}
	return nil
}

// dialError says what to do about a failure to connect with s.
func dialError(err error, s security) error {
	var option *rangekit.OptionError
	switch {
	case errors.As(err, &option) && option.Option == "TLS":
		return errors.WithHint(err, "Give --ca, --cert and --key, or else --insecure.")
	case option != nil || errors.Is(err, context.Canceled):
		return textOnly(err.Error()) // It says all that there is to say.
	case errors.Is(err, rangekit.ErrRefused) && s.ca == "":
		return errors.WithHint(err, "If the node uses TLS, give --ca, --cert and --key.")
	case errors.Is(err, rangekit.ErrRefused):
		return errors.WithHint(err, "The node must use TLS too. Its certificate and --cert must both be signed by --ca and not have expired, and its own must name the host in --addr.")
	default:
		return errors.WithHint(err, `Name a node that is running ("rangekit start") with --addr.`)
	}
}

// adviceNoStatus is for the verbs that others send the operator to, which have nowhere to send them.
const adviceNoStatus = "Too few nodes answered in time. Try again, with other nodes in --addr or a longer --timeout."

// explain says what is wrong with a cluster's ranges, worst first, and then what to do about it.
func explain(cluster *diagnosis.Cluster, bounds boundsFunc) (lines []string) {
	const most = 10 // Of the problems, and of the pieces of advice.
	for _, p := range first(cluster.Problems, most) {
		lines = append(lines, describeProblem(p, bounds))
	}
	if more := len(cluster.Problems) - most; more > 0 {
		lines = append(lines, "And "+count(more, "more problem")+".")
	}
	lines = append(lines, first(withoutRepeats(cluster.Advice(diagnosis.Healthy)), most)...)
	for _, r := range cluster.Ranges {
		if advice := r.OperationAdvice(); advice != "" {
			return append(lines, advice)
		}
	}
	return lines
}

// withoutRepeats drops each sentence that an earlier paragraph has.
func withoutRepeats(paragraphs []string) (kept []string) {
	said := map[string]bool{}
	for _, paragraph := range paragraphs {
		var fresh []string
		for sentence := range strings.SplitSeq(strings.TrimSuffix(paragraph, "."), ". ") {
			if !said[sentence] {
				fresh = append(fresh, sentence)
			}
			said[sentence] = true
		}
		if len(fresh) > 0 {
			kept = append(kept, strings.Join(fresh, ". ")+".")
		}
	}
	return kept
}

// describeProblem gives the form: r1, r2, r3 and 37 more: No quorum: ...
func describeProblem(p *diagnosis.Problem, bounds boundsFunc) string {
	const most = 3
	var names []string
	for _, r := range first(p.Ranges, most) {
		names = append(names, r.Desc.RangeID.String())
	}
	for _, gap := range first(p.Gaps, most) {
		start, end := bounds(gap)
		names = append(names, "["+start+", "+end+")")
	}
	if more := len(p.Ranges) + len(p.Gaps) - most; more > 0 {
		names = append(names, diagnosis.Number(more)+" more")
	}
	causes := each(p.Findings, func(f diagnosis.Finding) string { return f.Why })
	return harmless(english.WordSeries(names, "and") + ": " + strings.Join(causes, " "))
}

func withHints(err error, hints []string) error {
	for _, hint := range hints {
		err = errors.WithHint(err, hint)
	}
	return err
}
