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
		var failures []string
		for _, r := range results {
			if r.Err != nil {
				failures = append(failures, c.failure(r.Desc, r.Err))
			}
		}
		c.report(each(results, func(r rangekit.CheckResult) resultJSON {
			return resultJSON{c.encoding.descJSON(r.Desc), r.Differing, errorText(r.Err)}
		}), withFailures(failures, fmt.Sprintf("Checked %s: %d consistent, %d not.",
			count(len(results), "range"), len(results)-len(failures), len(failures)))...)
		return err
	}))
}

// failure is a row for withFailures.
func (c *client) failure(d rangedesc.Descriptor, err error) string {
	start, end := c.bounds(d.Span)
	return row(d.RangeID, start, end, replicas(d, 0), err)
}

// withFailures puts a table of the ranges that failed, if any did, above a summary.
func withFailures(failures []string, summary string) (rows []string) {
	if len(failures) > 0 {
		rows = append([]string{"RANGE\tSTART\tEND\tREPLICAS\tERROR"}, failures...)
	}
	return append(rows, summary)
}
