package main

import (
	"context"
	"fmt"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/scatter"
)

func scatterCommand(e env) *cobra.Command {
	type resultJSON struct {
		Outcome  string   `json:"outcome"`
		Attempts int      `json:"attempts"`
		Before   descJSON `json:"before"`
		After    descJSON `json:"after"`
		Error    string   `json:"error,omitempty"`
	}
	var o scatter.Options
	cmd := e.verb(&cobra.Command{
		Use:   "scatter",
		Short: "Spread ranges and their leaders evenly over the live stores",
		Long: `Spread ranges and their leaders evenly over the live stores. Ctrl-C rolls back
the moves under way and keeps those that are done. It is safe to repeat.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		if c.dryRun {
			return c.showPlan(c.PlanScatter(ctx, c.span, o))
		}
		var end func()
		o.Progress, end = c.progress("scattering")
		report, err := c.Scatter(ctx, c.span, o)
		if end(); len(report.Ranges) == 0 {
			return err
		}
		n := map[string]int{}
		var failures []failure
		for _, r := range report.Ranges {
			if n[outcome(r)]++; outcome(r) == "failed" {
				failures = append(failures, failure{r.After, r.Err})
			}
		}
		c.report(each(report.Ranges, func(r scatter.RangeResult) resultJSON {
			return resultJSON{outcome(r), r.Attempts, c.encoding.descJSON(r.Before), c.encoding.descJSON(r.After), errorText(r.Err)}
		}), c.withFailures(failures, fmt.Sprintf("Of %s: %d moved, %d in place, %d skipped, %d stopped, %d failed.",
			count(len(report.Ranges), "range"), n["moved"], n["in place"], n["skipped"], n["stopped"], n["failed"]))...)
		if n["stopped"] > 0 && n["failed"] == 0 {
			return errors.Wrap(context.Canceled, "the ranges that were stopped keep their old voters, and the moves that were done stay")
		}
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && !errors.Is(err, rangekit.ErrUnavailable) {
			return errors.WithHint(err, "It is safe to repeat. Give each move more time with --change-timeout.")
		}
		return err
	})
	f := cmd.Flags()
	f.IntVar(&o.Concurrency, "concurrency", 0, "move `N` ranges at once")
	f.IntVar(&o.MaxAttempts, "attempts", 0, "try each range `N` times at most")
	f.Var((*duration)(&o.ChangeTimeout), "change-timeout", "the deadline of each single move")
	f.Var((*size)(&o.MaxBytes), "max-size", "skip larger ranges")
	f.BoolVar(&o.KeepLeaders, "keep-leaders", false, "leave each leader where it is")
	return dryRunFlag(spanFlags(cmd))
}

func outcome(r scatter.RangeResult) string {
	switch {
	case errors.Is(r.Err, context.Canceled) && !errors.Is(r.Err, rangekit.ErrAmbiguous):
		return "stopped"
	case r.Err != nil:
		return "failed"
	case r.Skipped:
		return "skipped"
	case r.Attempts == 0:
		return "in place"
	default:
		return "moved"
	}
}
