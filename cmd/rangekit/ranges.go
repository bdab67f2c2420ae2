package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

func rangesCommand(e env) *cobra.Command {
	var problems bool
	cmd := e.verb(&cobra.Command{
		Use:   "ranges",
		Short: "List the ranges, and what is wrong or under way in each",
		Long: `List the ranges in key order, with a star on each leader. What is wrong, and what to do
about it, follows on stderr. If some cannot serve for 7 s, it lists them too, and fails.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		cluster, led, err := c.diagnoseRanges(ctx)
		if err != nil {
			return err
		}
		listed := cluster.Ranges
		if problems {
			listed = slices.DeleteFunc(slices.Clone(listed), func(r *diagnosis.Range) bool { return !r.State.Problem() })
		}
		c.showDiagnosedRanges(cluster, listed)
		explanation := explain(cluster, c.encoding.boundsIn(cluster))
		err = outage(cluster)
		if err != nil && !led {
			return withHints(err, explanation)
		}
		if err != nil { // It has not lasted, as far as is known.
			c.warnf("%v", err)
		}
		for _, line := range explanation {
			c.warnf("%s", line)
		}
		return nil
	})
	cmd.Flags().BoolVar(&problems, "problems", false, "list only the ranges in which something is wrong")
	return spanFlags(cmd)
}

// diagnoseRanges waits for elections in the verb's span, and then judges what it finds.
// led says that a leader answered for every range.
func (c *client) diagnoseRanges(ctx context.Context) (_ *diagnosis.Cluster, led bool, _ error) {
	elections := ctx
	if deadline, ok := ctx.Deadline(); ok { // The other half is for finding out why there is no leader.
		var cancel context.CancelFunc
		elections, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	confirmed, err := c.Ranges(elections, c.span)
	led = err == nil
	if !led && !errors.IsAny(err, rangekit.ErrUnavailable, context.DeadlineExceeded) {
		return nil, false, err
	}
	status, err := c.Status(ctx, c.span)
	if err != nil {
		return nil, false, errors.WithHint(err, adviceNoStatus)
	}
	if led {
		status = withRanges(status, confirmed)
	}
	return diagnosis.Of(status), led, nil
}

// withRanges has status describe the ranges that quorums have confirmed, since its own may be out of date.
func withRanges(status rangekit.Status, confirmed []rangekit.RangeInfo) rangekit.Status {
	seen := map[rangedesc.RangeID]rangekit.RangeStatus{}
	for _, r := range status.Ranges {
		seen[r.Desc.RangeID] = r
	}
	status.Gaps, status.Unknown = nil, nil
	status.Ranges = each(confirmed, func(info rangekit.RangeInfo) rangekit.RangeStatus {
		r := seen[info.Desc.RangeID]
		r.RangeInfo = info
		return r
	})
	return status
}

// outage is an error if any of the cluster's keys cannot be served.
func outage(cluster *diagnosis.Cluster) error {
	unavailable := 0
	for _, r := range cluster.Ranges {
		if r.Unavailable {
			unavailable++
		}
	}
	counted := fmt.Sprintf("%s of %s cannot serve", diagnosis.Number(unavailable), count(len(cluster.Ranges), "range"))
	switch {
	case len(cluster.Gaps) > 0 && unavailable > 0:
		return errorf("%w: %s, and some keys are in no range that is known", rangekit.ErrUnavailable, counted)
	case len(cluster.Gaps) > 0:
		return errorf("%w: some keys are in no range that is known", rangekit.ErrUnavailable)
	case unavailable > 0:
		return errorf("%w: %s", rangekit.ErrUnavailable, counted)
	default:
		return nil
	}
}

// diagnosedRangeJSON is a range with its diagnosis.
type diagnosedRangeJSON struct {
	rangeJSON
	State     string         `json:"state"`
	Silent    bool           `json:"silent,omitempty"`
	Load      rangekit.Load  `json:"load,omitzero"`
	Operation *operationJSON `json:"operation,omitempty"`
	Notes     []string       `json:"notes,omitempty"`
}

type operationJSON struct {
	Kind   string   `json:"kind"`
	Reason string   `json:"reason"`
	Step   string   `json:"step"`
	Age    duration `json:"age"`
	Left   duration `json:"left"`
}

func (e encoding) diagnosedRangeJSON(r *diagnosis.Range) diagnosedRangeJSON {
	j := diagnosedRangeJSON{rangeJSON: e.rangeJSON(r.RangeInfo), State: r.State.String(), Silent: r.Silent, Load: r.Load, Notes: notesOn(r.RangeStatus)}
	if op := r.Operation; op != nil {
		j.Operation = &operationJSON{op.Kind, op.Reason, op.Step, duration(op.Age.Round(time.Millisecond)), duration(op.Left.Round(time.Millisecond))}
	}
	return j
}

func (c *client) showDiagnosedRanges(cluster *diagnosis.Cluster, ranges []*diagnosis.Range) {
	bounds := c.encoding.boundsIn(cluster)
	rows := []string{"RANGE\tSTART\tEND\tSIZE\tREPLICAS\tSTATE"}
	for _, r := range ranges {
		start, end := bounds(r.Desc.Span)
		size := bytesText(r.Bytes)
		if r.Silent {
			size = "-"
		}
		state := cmp.Or(strings.Join(notesOn(r.RangeStatus), "; "), "ok")
		rows = append(rows, row(r.Desc.RangeID, start, end, size, replicas(r.Desc, r.Leader), state))
	}
	c.report(each(ranges, c.encoding.diagnosedRangeJSON), rows...)
}

func notesOn(r rangekit.RangeStatus) (notes []string) {
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	note(r.Unavailable, "unavailable")
	note(r.Silent, "no replica answers")
	note(r.UnderReplicated, "under-replicated")
	note(r.Merging, "merging")
	byStore := func(format string, texts map[rangedesc.StoreID]string) {
		for _, store := range slices.Sorted(maps.Keys(texts)) {
			notes = append(notes, fmt.Sprintf(format, store, texts[store]))
		}
	}
	byStore("%v: %s", r.Halted)
	byStore("%v is stuck: %s", r.Stuck)
	byStore("%v is behind: %s", r.Behind)
	note(r.Indivisible != "", fmt.Sprintf("%.0f requests/s, which no split would divide: %s", r.Load.Reads+r.Load.Writes, r.Indivisible))
	note(r.Trouble != "", r.Trouble)
	return append(notes, underWay(r)...)
}

// underWay describes a range's operation and its snapshots.
func underWay(r rangekit.RangeStatus) (notes []string) {
	if op := r.Operation; op != nil {
		deadline := fmt.Sprintf("with %v to its deadline", op.Left.Round(time.Second))
		if op.Left == 0 {
			deadline = "and ending"
		}
		notes = append(notes, fmt.Sprintf("%s: at step %s after %v, %s", op.Reason, cmp.Or(op.Step, "none"), op.Age.Round(time.Second), deadline))
	}
	for _, s := range r.Snapshots {
		if s.Total == 0 {
			notes = append(notes, fmt.Sprintf("snapshot to %v waits", s.To))
		} else {
			notes = append(notes, fmt.Sprintf("snapshot to %v %d%% of %v", s.To, min(100, 100*s.Sent/s.Total), size(s.Total)))
		}
	}
	return notes
}
