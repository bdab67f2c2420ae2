package main

import (
	"bufio"
	"context"
	"fmt"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit/rangedesc"
)

func getCommand(e env) *cobra.Command {
	return e.dataVerb(&cobra.Command{
		Use:   "get KEY...",
		Short: "Print the values of keys",
		Long: `Print a key's value, or exit with 2 if it has none. As text to a file or a pipe,
the output is exactly the value's bytes.

With several keys, print each pair that is there as scan does, and exit with 2 if any is
not. The keys of one range are read at one moment.`,
		Args:        takes(1, -1),
		Annotations: annotated(reads),
	}, func(ctx context.Context, c *client, args []string) error {
		keys, err := c.encoding.decodeAll(args)
		if err != nil {
			return err
		}
		if len(keys) > 1 {
			return c.getMany(ctx, keys)
		}
		value, found, err := c.db().Get(ctx, keys[0])
		switch {
		case err != nil:
			return err
		case !found:
			return errorf("%w: %s", errNotFound, rangedesc.FormatKey(keys[0]))
		case c.json:
			_ = c.writePair(c.stdout, keys[0], value) // As in printf.
		case c.encoding == asText && !c.stdoutTerminal:
			c.printf("%s", value)
		default:
			c.printf("%s\n", c.encoding.encode(value))
		}
		return nil
	})
}

func (c *client) getMany(ctx context.Context, keys [][]byte) error {
	values, err := c.db().GetMany(ctx, keys...)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(c.stdout)
	defer func() { _ = out.Flush() }() // As in printf.
	var missing [][]byte
	for i, value := range values {
		if value == nil {
			missing = append(missing, keys[i])
		} else {
			_ = c.writePair(out, keys[i], value)
		}
	}
	switch len(missing) {
	case 0:
		return nil
	case 1:
		return errorf("%w: %s", errNotFound, rangedesc.FormatKey(missing[0]))
	default:
		return errorf("%w: %s, and %d more", errNotFound, rangedesc.FormatKey(missing[0]), len(missing)-1)
	}
}

func scanCommand(e env) *cobra.Command {
	var limit uint32
	var keysOnly, reverse bool
	cmd := e.dataVerb(&cobra.Command{
		Use:   "scan",
		Short: "Print keys and values in key order",
		Long: `Print one pair on each line, in key order, with a tab between key and value. With
--json each line is an object. A scan reads page by page, and is not a snapshot.`,
		Args:        takes(0, 0),
		Annotations: annotated(reads),
	}, func(ctx context.Context, c *client, _ []string) error {
		out := bufio.NewWriter(c.stdout)
		defer func() { _ = out.Flush() }() // As in printf.
		scan := c.db().Scan
		if reverse {
			scan = c.db().ScanReverse
		}
		for pair, err := range scan(ctx, c.span, int(limit)) {
			switch {
			case err != nil:
				return err
			case !keysOnly:
				err = c.writePair(out, pair.Key, pair.Value)
			case c.json:
				err = writeJSON(out, pairJSON{Key: new(c.encoding.json(pair.Key))})
			default:
				_, err = fmt.Fprintln(out, c.encoding.encode(pair.Key))
			}
			if err != nil {
				break // The latch has it.
			}
		}
		return nil
	})
	cmd.Flags().Uint32Var(&limit, "limit", 0, "stop after `N` keys")
	cmd.Flags().BoolVar(&keysOnly, "keys", false, "print no values")
	cmd.Flags().BoolVar(&reverse, "reverse", false, "go from the last key to the first")
	return spanFlags(cmd)
}

func countCommand(e env) *cobra.Command {
	return spanFlags(e.dataVerb(&cobra.Command{
		Use:         "count",
		Short:       "Print how many keys there are",
		Long:        `Print how many keys there are. The nodes count page by page, so it is not a snapshot.`,
		Args:        takes(0, 0),
		Annotations: annotated(reads),
	}, func(ctx context.Context, c *client, _ []string) error {
		end := c.watch(ctx, func(context.Context) string { return "counting" })
		n, err := c.db().Count(ctx, c.span)
		end()
		if err != nil {
			return err
		}
		c.report(map[string]int64{"count": n}, fmt.Sprint(n))
		return nil
	}))
}

func watchCommand(e env) *cobra.Command {
	var limit uint32
	cmd := e.dataVerb(&cobra.Command{
		Use:   "watch",
		Short: "Print the pairs in a span, and then each change",
		Long: `Print the pairs in a span, and then each change, until interrupted or --timeout. A line is
"put", a key and a value, or "delete" and a key, with tabs between.
With --json it is as batch reads it.

Of values that quickly follow each other, all but the last may be skipped.`,
		Args:        takes(0, 0),
		Annotations: annotated(reads),
	}, func(ctx context.Context, c *client, _ []string) error {
		// A watch that prints nothing must mean that nothing changed, and not that it never began.
		if _, err := c.Ranges(ctx, c.span); err != nil {
			return err
		}
		printed := uint32(0)
		for change, err := range c.db().Watch(ctx, c.span) {
			if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
				break // That is how --timeout ends it.
			}
			if err != nil {
				return err
			}
			printed++
			if c.writeChange(change) != nil || printed == limit {
				break // The latch has any error.
			}
		}
		return nil
	})
	cmd.Flags().Uint32Var(&limit, "limit", 0, "stop after `N` lines")
	return spanFlags(cmd)
}
