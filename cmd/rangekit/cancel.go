package main

import (
	"context"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
)

func cancelCommand(e env) *cobra.Command {
	return rangeFlag(e.verb(&cobra.Command{
		Use:   "cancel KEY",
		Short: "End the operation on the range that holds KEY",
		Long: `End the operation on the range that holds KEY, as its deadline would, and say how it ended.
It is rolled back, or if it is too late for that, completed. It fails if there is none.

The cluster tries its own work again. To end that, "undrain" the store or change the policy.`,
		Example: `  rangekit cancel --range r7`,
		Args:    takes(0, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		key, err := c.target(ctx, args)
		if err != nil {
			return err
		}
		before, err := c.History(ctx, key)
		if err != nil {
			return err
		}
		end := c.watch(ctx, func(context.Context) string { return "cancelling" })
		err = c.Cancel(ctx, key)
		end()
		if err != nil {
			return err
		}
		after, err := c.History(ctx, key)
		if err != nil {
			return errors.Wrap(err, "the operation has ended, but its outcome could not be read")
		}
		ending := endingOf(before, after)
		c.report(ending, ending.sentence)
		return nil
	}))
}

// ending is how an operation that was cancelled has ended.
type ending struct {
	Outcome  string `json:"outcome"`
	sentence string
}

// endingOf goes by the records that a range's history has gained. An "add" decides
// nothing, and may be that of the operation which came next.
func endingOf(before, after []rangekit.HistoryRecord) ending {
	var known int64
	if len(before) > 0 {
		known = before[len(before)-1].After.Generation
	}
	i := slices.IndexFunc(after, func(r rangekit.HistoryRecord) bool { return r.After.Generation > known && r.Kind != "add" })
	switch {
	case i < 0:
		return ending{"stopped", "The operation has ended, and made no further change to the range."}
	case after[i].Failure != "":
		return ending{"rolled back", "The operation was rolled back."}
	default:
		return ending{"completed", "It was too late to roll the operation back, so it was completed."}
	}
}
