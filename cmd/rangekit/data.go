package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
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

// readPairs calls visit with each pair in a file, which is as "scan --json" prints.
func (c *client) readPairs(ctx context.Context, file string, visit func(key, value []byte) error) error {
	n := 0
	err := readJSON(ctx, c.env, file, func(pair pairJSON) error {
		n++
		if pair.Key == nil || pair.Value == nil {
			return errors.Newf(`pair %d needs a "key" and a "value"`, n)
		}
		key, value, err := c.decodePair(pair)
		if err != nil {
			return errors.Wrapf(err, "pair %d", n)
		}
		return visit(key, value)
	})
	if err == nil && n == 0 {
		c.warnf("the input holds no pairs")
	}
	return err
}

// decodePair needs a key. The value is nil only if there is none.
func (c *client) decodePair(pair pairJSON) (key, value []byte, err error) {
	key, err = c.encoding.fromJSON(*pair.Key)
	if err != nil || pair.Value == nil {
		return key, nil, err
	}
	value, err = c.encoding.fromJSON(*pair.Value)
	if value == nil {
		value = []byte{}
	}
	return key, value, err
}

// writePair writes a pair on one line.
func (c *client) writePair(w io.Writer, key, value []byte) error {
	if c.json {
		return writeJSON(w, pairJSON{new(c.encoding.json(key)), new(c.encoding.json(value))})
	}
	_, err := fmt.Fprintf(w, "%s\t%s\n", c.encoding.encode(key), c.encoding.encode(value))
	return err
}
