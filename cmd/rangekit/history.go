package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

func historyCommand(e env) *cobra.Command {
	type recordJSON struct {
		Time    time.Time `json:"time"`
		Kind    string    `json:"kind"`
		Reason  string    `json:"reason"`
		Details string    `json:"details"`
		Failure string    `json:"failure,omitempty"`
		Before  descJSON  `json:"before"`
		After   descJSON  `json:"after"`
	}
	return rangeFlag(e.verb(&cobra.Command{
		Use:   "history KEY",
		Short: "List the last changes of the range that holds KEY, oldest first",
		Args:  takes(0, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		key, err := c.target(ctx, args)
		if err != nil {
			return err
		}
		records, err := c.History(ctx, key)
		if err != nil {
			return err
		}
		rows := []string{"TIME (UTC)\tKIND\tREASON\tSTART\tEND\tREPLICAS\tDETAILS\tOUTCOME"}
		bounds := c.encoding.boundsAmong(each(records, func(r rangekit.HistoryRecord) rangedesc.Span { return r.After.Span }))
		for i, r := range records {
			start, end := bounds(r.After.Span)
			rows = append(rows, row(r.Time.UTC().Format(time.DateTime), r.Kind, r.Reason, start, end, replicas(r.After, 0), cmp.Or(r.Details, "-"), recordOutcome(records, i)))
		}
		c.report(each(records, func(r rangekit.HistoryRecord) recordJSON {
			return recordJSON{r.Time.UTC(), r.Kind, r.Reason, r.Details, r.Failure, c.encoding.descJSON(r.Before), c.encoding.descJSON(r.After)}
		}), rows...)
		return nil
	}))
}

func recordOutcome(history []rangekit.HistoryRecord, i int) string {
	text := cmp.Or(diagnosis.OutcomeOf(history, i).Text, "-")
	if cause := history[i].Failure; cause != "" {
		text += ": " + cause
	}
	return text
}
