package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

func checkCommand(e env) *cobra.Command {
	type resultJSON struct {
		descJSON
		Differing []rangedesc.StoreID `json:"differing,omitempty"`
		Error     string              `json:"error,omitempty"`
	}
	return spanFlags(e.verb(&cobra.Command{
		Use:   "check",
		Short: "Check that the replicas of each range are identical",
		Long: `Have the replicas of each range hash their data, and compare them. Ranges go on
serving. It fails if any replica differs or could not be checked.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		end := c.watch(ctx, func(context.Context) string { return "checking" })
		results, err := c.CheckConsistency(ctx, c.span)
		if end(); len(results) == 0 {
			return err
		}
		var failures []failure
		inconsistent := 0
		for _, r := range results {
			if len(r.Differing) > 0 {
				inconsistent++
			}
			if r.Err != nil {
				failures = append(failures, failure{r.Desc, r.Err})
			}
		}
		c.report(each(results, func(r rangekit.CheckResult) resultJSON {
			return resultJSON{c.encoding.descJSON(r.Desc), r.Differing, errorText(r.Err)}
		}), c.withFailures(failures, fmt.Sprintf("Checked %s: %d consistent, %d inconsistent, %d not checked.",
			count(len(results), "range"), len(results)-len(failures), inconsistent, len(failures)-inconsistent))...)
		return err
	}))
}

// failure is a range that a verb could not deal with.
type failure struct {
	desc rangedesc.Descriptor
	err  error
}

// withFailures puts a table of the ranges that failed, if any did, above a summary.
func (c *client) withFailures(failures []failure, summary string) []string {
	if len(failures) == 0 {
		return []string{summary}
	}
	bounds := c.encoding.boundsAmong(each(failures, func(f failure) rangedesc.Span { return f.desc.Span }))
	rows := []string{"RANGE\tSTART\tEND\tREPLICAS\tERROR"}
	for _, f := range failures {
		start, end := bounds(f.desc.Span)
		rows = append(rows, row(f.desc.RangeID, start, end, replicas(f.desc, 0), f.err))
	}
	return append(rows, summary)
}
