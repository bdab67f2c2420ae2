package main

import (
	"context"
	"fmt"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
)

// stepJSON is a change or a condition.
type stepJSON struct {
	Key    *jsonBytes `json:"key,omitempty"`
	Value  *jsonBytes `json:"value,omitempty"`
	Delete bool       `json:"delete,omitempty"`
	If     *pairJSON  `json:"if,omitempty"`
}

func (c *client) writeChange(change kv.Change) (err error) {
	switch {
	case c.json && change.Delete:
		err = writeJSON(c.stdout, stepJSON{Key: new(c.encoding.json(change.Key)), Delete: true})
	case c.json:
		err = c.writePair(c.stdout, change.Key, change.Value)
	case change.Delete:
		_, err = fmt.Fprintf(c.stdout, "delete\t%s\n", c.encoding.encode(change.Key))
	default:
		_, err = fmt.Fprintf(c.stdout, "put\t%s\t%s\n", c.encoding.encode(change.Key), c.encoding.encode(change.Value))
	}
	return err
}

func batchCommand(e env) *cobra.Command {
	var atomic bool
	cmd := e.dataVerb(&cobra.Command{
		Use:   "batch FILE",
		Short: "Put and delete many keys, or do so atomically if conditions hold",
		Long: `Make the changes in FILE, or for - in stdin. Each is a JSON object, by itself or in an array:

  {"key": "pear", "value": "green"}          Put.
  {"key": "plum", "delete": true}            Delete.
  {"if": {"key": "lock", "value": "mine"}}   Only if the key has that value.
  {"if": {"key": "lock"}}                    Only if the key is absent.

Nothing is changed until the whole file has been read. The changes in each range are atomic,
up to 32 MiB, and the batch as a whole is not.

With --atomic, or with any condition, it is all or nothing, and all of its keys must be in
one range. It exits with 4 if a condition does not hold.`,
		Args: takes(1, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		var b batch
		if err := readJSON(ctx, c.env, args[0], func(step stepJSON) error { return b.add(c, step) }); err != nil {
			return err
		}
		if !atomic && len(b.conditions) == 0 {
			return c.db().Batch(ctx, b.changes...)
		}
		applied, err := c.db().Atomic(ctx, b.conditions, b.changes...)
		if err == nil && !applied {
			return errUnmet
		}
		return err
	})
	cmd.Flags().BoolVar(&atomic, "atomic", false, "make all of the changes or none")
	return cmd
}

// maxBatchBytes bounds a batch, which is held in memory.
const maxBatchBytes = 1 << 30

type batch struct {
	conditions []kv.Condition
	changes    []kv.Change
	bytes      int
}

func (b *batch) add(c *client, step stepJSON) error {
	const stepBytes = 64
	n := len(b.conditions) + len(b.changes) + 1
	pair := pairJSON{step.Key, step.Value}
	isChange := step.If == nil && step.Key != nil && step.Delete == (step.Value == nil)
	isCondition := step.If != nil && step.If.Key != nil && step == stepJSON{If: step.If}
	if isCondition {
		pair = *step.If
	} else if !isChange {
		return errors.Newf(`object %d needs a "key" with either a "value" or "delete", or else only an "if" that has a "key"`, n)
	}
	key, value, err := c.decodePair(pair)
	if err != nil {
		return errors.Wrapf(err, "object %d", n)
	}
	if isCondition {
		b.conditions = append(b.conditions, kv.Condition{Key: key, Value: value})
	} else {
		b.changes = append(b.changes, kv.Change{Key: key, Value: value, Delete: step.Delete})
	}
	b.bytes += stepBytes + len(key) + len(value)
	if b.bytes > maxBatchBytes {
		err := errors.Newf("%w: a batch may have %v", rangekit.ErrTooLarge, size(maxBatchBytes))
		return errors.WithHint(err, `Load more than that with "rangekit import --pairs" or "rangekit put --pairs".`)
	}
	return nil
}
