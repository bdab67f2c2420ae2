package main

import (
	"context"
	"strings"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// dialTimeout is how long a verb waits for any node to answer.
const dialTimeout = 5 * time.Second

// client is a verb's connection, with the flags that verbs share.
type client struct {
	env
	*rangekit.Client
	json     bool
	encoding encoding
	span     rangedesc.Span    // From spanFlags.
	rangeID  rangedesc.RangeID // From rangeFlag.
	dryRun   bool              // From dryRunFlag.
	mode     readMode
	locality string
}

// The annotations of a verb that has --read-from and --locality, and of one that has only the second.
const reads, nearby = "reads", "nearby"

func annotated(name string) map[string]string { return map[string]string{name: "yes"} }

// db returns a client of the kv machine.
func (c *client) db() *kv.Client { return kv.New(c.Client).From(rangekit.ReadMode(c.mode)) }

// verb completes cmd as a command that connects to a cluster and then calls do.
func (e env) verb(cmd *cobra.Command, do func(ctx context.Context, c *client, args []string) error) *cobra.Command {
	c := &client{env: e, encoding: asText}
	var addrs []string
	var s security
	f := cmd.Flags()
	f.StringSliceVar(&addrs, "addr", fields(e.addr), "`ADDRESSES` of any nodes; RANGEKIT_ADDR sets the default")
	f.Var(new(duration), "timeout", "give up after this long; each call also has a deadline of its own")
	f.BoolVar(&c.json, "json", false, "print JSON")
	f.Var(&c.encoding, "encoding", "how keys and values are written: text, quoted, hex or base64")
	if cmd.Annotations[reads] != "" {
		f.Var(&c.mode, "read-from", "the replica to read: leader, nearest, or stale for the nearest with no quorum")
	}
	if cmd.Annotations[reads] != "" || cmd.Annotations[nearby] != "" {
		f.StringVar(&c.locality, "locality", "", "`WHERE` this command runs, as region=eu,zone=a, which says which replica is the nearest")
	}
	s.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := join(c.readSpan(cmd), c.readRangeID(cmd, args)); err != nil {
			return misuse(cmd, err)
		}
		c.dryRun, _ = cmd.Flags().GetBool("dry-run") // It is false for a verb that lacks the flag.
		ctx, cancel := withTimeout(cmd)
		defer cancel()
		if c.Client, err = dial(ctx, hostPorts(addrs), c.locality, s); err != nil {
			return err
		}
		defer func() { err = errors.CombineErrors(err, c.Close()) }()
		err = do(ctx, c, args)
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			return errors.Mark(err, errTimeout)
		}
		return err
	}
	return cmd
}

// withTimeout returns a verb's context, which also ends at its --timeout.
func withTimeout(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	if timeout := *cmd.Flag("timeout").Value.(*duration); timeout > 0 {
		return context.WithTimeout(cmd.Context(), time.Duration(timeout))
	}
	return context.WithCancel(cmd.Context())
}

func dial(ctx context.Context, addrs []string, locality string, s security) (*rangekit.Client, error) {
	config, err := s.config()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c, err := rangekit.Dial(ctx, rangekit.DialOptions{Addrs: addrs, Locality: locality, TLS: config, Insecure: s.insecure})
	if err != nil {
		return nil, dialError(errors.Wrapf(inFlags(err), "connecting to %s", strings.Join(addrs, ", ")), s)
	}
	return c, nil
}

// spanFlags has a verb work on part of the key space.
func spanFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("prefix", "", "only the keys that begin with `KEY`")
	cmd.Flags().String("from", "", "only the keys from `KEY` on")
	cmd.Flags().String("to", "", "only the keys before `KEY`")
	return cmd
}

func (c *client) readSpan(cmd *cobra.Command) (err error) {
	key := func(flag string) []byte {
		if !cmd.Flags().Changed(flag) {
			return nil
		}
		raw, bad := c.encoding.decode(cmd.Flag(flag).Value.String())
		err = join(err, bad)
		return raw
	}
	c.span = rangedesc.Prefix(key("prefix")).Intersect(rangedesc.Span{Start: key("from"), End: key("to")})
	if err == nil && c.span.IsEmpty() {
		err = errorf("--prefix, --from and --to leave no key: %v", c.span)
	}
	return err
}

// rangeFlag has a verb name one range, by a key in it or by its ID.
func rangeFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("range", "", "name the range by its `ID`, as r7 or 7, in place of a KEY in it")
	return cmd
}

func (c *client) readRangeID(cmd *cobra.Command, args []string) error {
	flag := cmd.Flag("range")
	switch {
	case flag == nil || !flag.Changed && len(args) > 0:
		return nil
	case !flag.Changed || len(args) > 0:
		return errors.New("give either a KEY or --range")
	}
	var err error
	c.rangeID, err = rangedesc.ParseRangeID(flag.Value.String())
	return err
}

// target returns a key in the range that a verb with rangeFlag names.
func (c *client) target(ctx context.Context, args []string) ([]byte, error) {
	if c.rangeID == 0 {
		return c.encoding.decode(args[0])
	}
	status, err := c.Status(ctx, rangedesc.Span{})
	if err != nil {
		return nil, err
	}
	for _, r := range status.Ranges {
		if r.Desc.RangeID == c.rangeID {
			return r.Desc.Span.Start, nil
		}
	}
	return nil, errors.Newf(`no live store has %v: list the ranges with "rangekit ranges"`, c.rangeID)
}

// report prints v as JSON, or else the rows as a table.
func (c *client) report(v any, rows ...string) {
	if c.json {
		c.printJSON(v)
	} else if len(rows) > 0 {
		c.table(rows)
	}
}

// errorText is err for JSON, where nil is left out.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
