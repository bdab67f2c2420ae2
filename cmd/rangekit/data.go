package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

type pairJSON struct {
	Key   *jsonBytes `json:"key"`
	Value *jsonBytes `json:"value,omitempty"`
}

// kvName is the name that a cluster of kv.Machine has by default.
const kvName = "github.com/rangekit/rangekit/kv.Machine"

// dataVerb is verb for one that speaks to the kv machine. Another machine would make
// something else of its bytes, so it first checks which the cluster runs.
func (e env) dataVerb(cmd *cobra.Command, do func(ctx context.Context, c *client, args []string) error) *cobra.Command {
	want := cmd.Flags().String("machine", kvName, "the `NAME` of the cluster's state machine, which must take kv's requests")
	return e.verb(cmd, func(ctx context.Context, c *client, args []string) error {
		if name := c.MachineName(); name != "" && name != strings.TrimSpace(*want) {
			err := errorf("%w: the cluster runs %q, and not %q", rangekit.ErrWrongMachine, name, *want)
			return errors.WithHintf(err, "If that machine takes the requests of kv.Machine, add --machine %q.", name)
		}
		return do(ctx, c, args)
	})
}

func getCommand(e env) *cobra.Command {
	return e.dataVerb(&cobra.Command{
		Use:   "get KEY",
		Short: "Print a key's value",
		Long: `Print a key's value, or exit with 2 if it has none. As text to a file or a pipe,
the output is exactly the value's bytes.`,
		Args: takes(1, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		key, err := c.encoding.decode(args[0])
		if err != nil {
			return err
		}
		value, found, err := kv.New(c.Client).Get(ctx, key)
		switch {
		case err != nil:
			return err
		case !found:
			return errorf("%w: %s", errNotFound, rangedesc.FormatKey(key))
		case c.json:
			c.printJSON(pairJSON{new(c.encoding.json(key)), new(c.encoding.json(value))})
		case c.encoding == asText && !c.stdoutTerminal:
			c.printf("%s", value)
		default:
			c.printf("%s\n", c.encoding.encode(value))
		}
		return nil
	})
}

func putCommand(e env) *cobra.Command {
	var pairs string
	cmd := e.dataVerb(&cobra.Command{
		Use:   "put KEY VALUE",
		Short: "Set a key's value",
		Long:  `Set a key's value. A VALUE of - is read from stdin, to its end.`,
		Example: `  rangekit put pear green
  rangekit put photo - < photo.jpg
  rangekit put --encoding hex 00ff cafe
  rangekit put --pairs saved.json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if pairs != "" && len(args) > 0 {
				return misuse(cmd, errors.New("give either KEY and VALUE or --pairs"))
			} else if pairs != "" {
				return nil
			}
			return takes(2, 2)(cmd, args)
		},
	}, func(ctx context.Context, c *client, args []string) error {
		if pairs != "" {
			return c.putPairs(ctx, pairs)
		}
		key, keyErr := c.encoding.decode(args[0])
		value, err := c.value(ctx, args[1])
		if err = join(keyErr, err); err != nil {
			return err
		}
		return kv.New(c.Client).Put(ctx, key, value)
	})
	cmd.Flags().StringVar(&pairs, "pairs", "", `put every pair in `+"`FILE`"+`, which is as "scan --json" prints`)
	return cmd
}

func (c *client) value(ctx context.Context, arg string) ([]byte, error) {
	if arg != "-" {
		return c.encoding.decode(arg)
	}
	const most = 5 * kv.MaxValueBytes // Quoted, a byte may take four.
	text, err := io.ReadAll(io.LimitReader(c.input(ctx), most+1))
	if err != nil {
		return nil, errors.Wrap(err, "reading stdin")
	} else if len(text) > most {
		return nil, errors.Newf("stdin is larger than a value may be (%v)", size(kv.MaxValueBytes))
	}
	return c.encoding.decode(string(text))
}

// putPairs writes concurrently, in rounds that have no key twice, so that the last
// value for a key is the one that stays.
func (c *client) putPairs(ctx context.Context, file string) error {
	const roundKeys = 8192
	db, p, round := kv.New(c.Client), newPool(ctx), map[string]bool{}
	defer c.watch(ctx, func(context.Context) string { return "writing" })()
	n := 0
	err := readJSON(ctx, c.env, file, func(pair pairJSON) error {
		if n++; pair.Key == nil || pair.Value == nil {
			return errors.Newf(`pair %d needs a "key" and a "value"`, n)
		}
		key, keyErr := c.encoding.fromJSON(*pair.Key)
		value, valueErr := c.encoding.fromJSON(*pair.Value)
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return errors.Wrapf(err, "pair %d", n)
		}
		if round[string(key)] || len(round) == roundKeys {
			if err := p.wait(nil); err != nil {
				return err
			}
			p, round = newPool(ctx), map[string]bool{}
		}
		round[string(key)] = true
		return p.start(len(value), func(ctx context.Context) error { return db.Put(ctx, key, value) })
	})
	if err = p.wait(err); err != nil {
		return errors.Wrap(err, "only some pairs may have been written")
	}
	return nil
}

func deleteCommand(e env) *cobra.Command {
	return e.dataVerb(&cobra.Command{
		Use:   "delete KEY",
		Short: "Remove a key, if it is there",
		Args:  takes(1, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		key, err := c.encoding.decode(args[0])
		if err != nil {
			return err
		}
		return kv.New(c.Client).Delete(ctx, key)
	})
}

func scanCommand(e env) *cobra.Command {
	var limit uint32
	var keysOnly bool
	cmd := e.dataVerb(&cobra.Command{
		Use:   "scan",
		Short: "Print keys and values in key order",
		Long: `Print one pair on each line, in key order, with a tab between key and value. With
--json each line is an object. A scan reads page by page, and is not a snapshot.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		out := bufio.NewWriter(c.stdout)
		defer func() { _ = out.Flush() }() // As in printf.
		for pair, err := range kv.New(c.Client).Scan(ctx, c.span, int(limit)) {
			switch {
			case err != nil:
				return err
			case c.json && keysOnly:
				err = writeJSON(out, pairJSON{Key: new(c.encoding.json(pair.Key))})
			case c.json:
				err = writeJSON(out, pairJSON{new(c.encoding.json(pair.Key)), new(c.encoding.json(pair.Value))})
			case keysOnly:
				_, err = fmt.Fprintln(out, c.encoding.encode(pair.Key))
			default:
				_, err = fmt.Fprintf(out, "%s\t%s\n", c.encoding.encode(pair.Key), c.encoding.encode(pair.Value))
			}
			if err != nil {
				break // The latch has it.
			}
		}
		return nil
	})
	cmd.Flags().Uint32Var(&limit, "limit", 0, "stop after `N` keys")
	cmd.Flags().BoolVar(&keysOnly, "keys", false, "print no values")
	return spanFlags(cmd)
}
