package main

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/cockroachdb/errors"
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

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
		return c.db().Put(ctx, key, value)
	})
	cmd.Flags().StringVar(&pairs, "pairs", "", `put every pair in `+"`FILE`"+`: objects as "scan --json" prints them, or a JSON array of those`)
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
	db, p, round := c.db(), newPool(ctx), map[string]bool{}
	var puts tally
	defer c.watch(ctx, func(context.Context) string { return "writing" })()
	err := c.readPairs(ctx, file, func(key, value []byte) error {
		if round[string(key)] || len(round) == roundKeys {
			if err := p.wait(nil); err != nil {
				return err
			}
			p, round = newPool(ctx), map[string]bool{}
		}
		round[string(key)] = true
		return p.start(len(value), func(ctx context.Context) error { return puts.add(db.Put(ctx, key, value)) })
	})
	err = p.wait(err)
	if err == nil {
		return nil
	}
	err = errorf("%v: %w", &puts, err)
	if errors.Is(err, rangekit.ErrAmbiguous) {
		return errors.WithHint(err, "Run it again to finish it. That writes every pair again.")
	}
	return err
}

// tally counts the outcomes of concurrent puts.
type tally struct{ written, unknown atomic.Int64 }

// add counts a put that ended with err, which it returns.
func (t *tally) add(err error) error {
	if err == nil {
		t.written.Add(1)
	} else if errors.Is(err, rangekit.ErrAmbiguous) {
		t.unknown.Add(1)
	}
	return err
}

func (t *tally) String() string {
	written, unknown := int(t.written.Load()), int(t.unknown.Load())
	switch {
	case written+unknown == 0:
		return "nothing was written"
	case unknown == 0:
		return "only " + count(written, "pair") + " " + english.PluralWord(written, "was", "were") + " written"
	case written == 0:
		return count(unknown, "pair") + " may have been written"
	default:
		return fmt.Sprintf("from %s to %s were written", humanize.Comma(int64(written)), count(written+unknown, "pair"))
	}
}

func deleteCommand(e env) *cobra.Command {
	var all bool
	cmd := e.dataVerb(&cobra.Command{
		Use:   "delete KEY...",
		Short: "Remove keys, or every key in a span",
		Long: `Remove keys, if they are there, or every key in a span. It is atomic in each range,
and not across ranges.`,
		Example: `  rangekit delete pear plum
  rangekit delete --prefix fruit/`,
		Args: func(cmd *cobra.Command, args []string) error {
			spanned := false
			keysIn := encoding(cmd.Flag("encoding").Value.String())
			for _, name := range []string{"prefix", "from", "to"} {
				flag := cmd.Flag(name)
				bound, err := keysIn.decode(flag.Value.String())   // readSpan reports the error.
				if flag.Changed && err == nil && len(bound) == 0 { // As from a variable that was not set.
					return errorf("--%s is empty, which would delete more: leave it out if that is meant, or for every key give --all", name)
				}
				spanned = spanned || flag.Changed
			}
			if len(args) > 0 == (spanned || all) || spanned && all {
				return misuse(cmd, errors.New("give either KEY, or a span with --prefix, --from and --to, or --all"))
			}
			return nil
		},
	}, func(ctx context.Context, c *client, args []string) error {
		keys, err := c.encoding.decodeAll(args)
		switch {
		case err != nil:
			return err
		case len(keys) == 1:
			return c.db().Delete(ctx, keys[0])
		case len(keys) > 1:
			return c.db().Batch(ctx, each(keys, func(key []byte) kv.Change { return kv.Change{Key: key, Delete: true} })...)
		case !all && c.span.Equal(rangedesc.Span{}):
			return errors.New("that span has every key: if that is meant, give --all")
		default:
			return c.db().DeleteSpan(ctx, c.span)
		}
	})
	cmd.Flags().BoolVar(&all, "all", false, "remove every key of the cluster")
	return spanFlags(cmd)
}
