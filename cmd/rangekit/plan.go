package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// dryRunFlag has a verb show its plan, and change nothing.
func dryRunFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("dry-run", false, "change nothing, and show the moves that it would make and the bytes that they would copy")
	return cmd
}

type planJSON struct {
	Moves       []moveJSON        `json:"moves"`
	Unplaceable []unplaceableJSON `json:"unplaceable"`
	Splits      int               `json:"splits"`
	Bytes       int64             `json:"bytes"`
}

type moveJSON struct {
	From      rangeJSON           `json:"from"`
	Voters    []rangedesc.StoreID `json:"voters"`
	NonVoters []rangedesc.StoreID `json:"non_voters,omitempty"`
	Bytes     int64               `json:"bytes"`
}

type unplaceableJSON struct {
	rangeJSON
	Why string `json:"why"`
}

// showPlan prints a plan, or returns the error of making it.
func (c *client) showPlan(plan rangekit.Plan, err error) error {
	if err != nil {
		return err
	}
	c.report(planJSON{
		Moves: each(plan.Moves, func(m rangekit.Move) moveJSON {
			return moveJSON{c.encoding.rangeJSON(m.Range), m.To.Voters, m.To.NonVoters, m.Bytes}
		}),
		Unplaceable: each(plan.Unplaceable, func(u rangekit.Unplaceable) unplaceableJSON {
			return unplaceableJSON{c.encoding.rangeJSON(u.Range), u.Why}
		}),
		Splits: plan.Splits, Bytes: plan.Bytes(),
	}, c.planRows(plan)...)
	return nil
}

func (c *client) planRows(plan rangekit.Plan) (rows []string) {
	bounds := c.encoding.boundsAmong(slices.Concat(
		each(plan.Moves, func(m rangekit.Move) rangedesc.Span { return m.Range.Desc.Span }),
		each(plan.Unplaceable, func(u rangekit.Unplaceable) rangedesc.Span { return u.Range.Desc.Span }),
	))
	cells := func(r rangekit.RangeInfo) string {
		start, end := bounds(r.Desc.Span)
		return row(r.Desc.RangeID, start, end, replicas(r.Desc, r.Leader)) + "\t"
	}
	if len(plan.Moves) > 0 {
		rows = append(rows, "RANGE\tSTART\tEND\tREPLICAS\tTO\tCOPIES")
		for _, m := range plan.Moves {
			rows = append(rows, cells(m.Range)+row(placement(m.To), bytesText(m.Bytes)))
		}
		rows = append(rows, "")
	}
	if len(plan.Unplaceable) > 0 {
		rows = append(rows, "RANGE\tSTART\tEND\tREPLICAS\tCANNOT BE PLACED")
		for _, u := range plan.Unplaceable {
			rows = append(rows, cells(u.Range)+row(u.Why))
		}
		rows = append(rows, "")
	}
	return append(rows, planSummary(plan))
}

// placement gives the form: s1* s2 s3(non-voter).
func placement(p rangedesc.Placement) string {
	stores := each(p.Voters, rangedesc.StoreID.String)
	if len(stores) > 0 {
		stores[0] += "*"
	}
	for _, id := range p.NonVoters {
		stores = append(stores, rangedesc.Replica{StoreID: id, Type: rangedesc.NonVoter}.String())
	}
	return strings.Join(stores, " ")
}

func planSummary(plan rangekit.Plan) string {
	summary := "Nothing was changed. It would "
	if plan.Splits > 0 {
		summary += "make up to " + count(plan.Splits, "split") + ", "
	}
	summary += fmt.Sprintf("move %s and copy %s.", count(len(plan.Moves), "range"), bytesText(plan.Bytes()))
	if n := len(plan.Unplaceable); n > 0 {
		summary += " " + count(n, "range") + " could not be placed."
	}
	return summary
}
