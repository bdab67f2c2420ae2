package main

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

func splitCommand(e env) *cobra.Command {
	var half bool
	cmd := e.verb(&cobra.Command{
		Use:   "split KEY...",
		Short: "Make each KEY the start of a range",
		Long: `Make each KEY the start of a range. No data is copied, automatic merging leaves
these boundaries alone, and it is safe to repeat.`,
		Example: `  rangekit split g n t
  rangekit split --half --range r7`,
		Args: func(cmd *cobra.Command, args []string) error {
			if half {
				return takes(0, 1)(cmd, args)
			}
			return takes(1, -1)(cmd, args)
		},
	}, func(ctx context.Context, c *client, args []string) (err error) {
		if half {
			return c.splitInHalf(ctx, args)
		}
		keys := make([][]byte, len(args))
		for i, arg := range args {
			if keys[i], err = c.encoding.decode(arg); err != nil {
				return err
			}
		}
		span := rangedesc.Span{Start: slices.MinFunc(keys, bytes.Compare), End: rangedesc.Point(slices.MaxFunc(keys, bytes.Compare)).End}
		before := c.boundaries(ctx, span)
		if err := c.change(ctx, "splitting", span, func() error { return c.Split(ctx, keys...) }); err != nil {
			return err
		}
		if !slices.ContainsFunc(keys, func(key []byte) bool { return !before[string(key)] }) {
			c.warnf("nothing was split, since each KEY is the start of a range already")
		}
		return nil
	})
	cmd.Flags().BoolVar(&half, "half", false, "split the range that holds KEY where that halves its bytes")
	return rangeFlag(cmd)
}

// boundaries returns the starts of the ranges that overlap span, as far as they can be seen.
func (c *client) boundaries(ctx context.Context, span rangedesc.Span) map[string]bool {
	status, _ := c.Status(ctx, span) // Without it, there is only less to say.
	starts := map[string]bool{}
	for _, r := range status.Ranges {
		starts[string(r.Desc.Span.Start)] = true
	}
	return starts
}

func (c *client) splitInHalf(ctx context.Context, args []string) error {
	key, err := c.target(ctx, args)
	if err != nil {
		return err
	}
	whole, err := c.Ranges(ctx, rangedesc.Point(key))
	if err != nil {
		return err
	}
	return c.change(ctx, "splitting", whole[0].Desc.Span, func() error { return c.SplitInHalf(ctx, key) })
}

func mergeCommand(e env) *cobra.Command {
	return rangeFlag(e.verb(&cobra.Command{
		Use:   "merge KEY",
		Short: "Have the range that holds KEY take in its right neighbour",
		Long: `Have the range that holds KEY take in its right neighbour, which is first moved
onto the same stores. It needs every replica of both.`,
		Args: takes(0, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		key, err := c.target(ctx, args)
		if err != nil {
			return err
		}
		return c.change(ctx, "merging", rangedesc.Point(key), func() error { return c.Merge(ctx, key) })
	}))
}

func relocateCommand(e env) *cobra.Command {
	var to rangedesc.Placement
	cmd := e.verb(&cobra.Command{
		Use:   "relocate KEY --voters STORES",
		Short: "Move the range that holds KEY, all or nothing",
		Long: `Move the range that holds KEY onto exactly these stores, all or nothing, and have
the first voter lead it. Ctrl-C rolls the move back, or if it is too late for
that, waits for its end. Unless the nodes are --manual, the policy may move it on.`,
		Example: `  rangekit relocate pear --voters s4,s1,s2`,
		Args:    takes(0, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		key, err := c.target(ctx, args)
		if err != nil {
			return err
		}
		return c.change(ctx, "relocating", rangedesc.Point(key), func() error { return c.Relocate(ctx, key, to) })
	})
	cmd.Flags().Var((*storeList)(&to.Voters), "voters", "the voters, leader first, as s1,s2,s3 or 1,2,3")
	cmd.Flags().Var((*storeList)(&to.NonVoters), "non-voters", "the non-voters")
	_ = cmd.MarkFlagRequired("voters") // It exists.
	return rangeFlag(cmd)
}

func (c *client) showRanges(ranges []rangekit.RangeInfo) {
	bounds := c.encoding.boundsAmong(each(ranges, spanOf))
	rows := []string{"RANGE\tSTART\tEND\tSIZE\tREPLICAS"}
	for _, r := range ranges {
		start, end := bounds(r.Desc.Span)
		rows = append(rows, row(r.Desc.RangeID, start, end, bytesText(r.Bytes), replicas(r.Desc, r.Leader)))
	}
	c.report(each(ranges, c.encoding.rangeJSON), rows...)
}

// change runs an operation on the ranges in span, and prints them as it left them,
// even if it was cut short.
func (c *client) change(ctx context.Context, doing string, span rangedesc.Span, operation func() error) error {
	end := c.watch(ctx, func(ctx context.Context) string {
		notes := []string{doing}
		status, _ := c.Status(ctx, span) // Without it, there is only less to say.
		if i := slices.IndexFunc(status.Ranges, func(r rangekit.RangeStatus) bool { return r.Operation != nil }); i >= 0 {
			notes = underWay(status.Ranges[i])
		}
		return strings.Join(notes, "; ")
	})
	err := operation()
	end()
	if err != nil && ctx.Err() == nil {
		return errorf("%s: %w", doing, err)
	} else if err == nil && ctx.Err() != nil {
		c.warnf("it was too late to stop %s, so it was completed", doing)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	ranges, listErr := c.Ranges(ctx, span)
	if listErr != nil {
		c.warnf("the ranges could not be listed afterwards: %v", listErr)
	} else {
		c.showRanges(ranges)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rangekit.ErrAmbiguous):
		return errorf("%s: %w", doing, err)
	case listErr != nil || slices.ContainsFunc(ranges, func(r rangekit.RangeInfo) bool { return r.Desc.Changing() }):
		return errorf("%s was stopped, and the range's leader will clear what is left of it: %w", doing, err)
	default:
		return errorf("%s was stopped, and what it had not finished was rolled back: %w", doing, err)
	}
}
