package kv

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// Change sets a key's value, or deletes the key. A nil value is an empty one.
type Change struct {
	Key, Value []byte
	Delete     bool
}

func (c Change) key() []byte { return c.Key }

func (c Change) bytes() int { return 2*lengthBytes + len(c.Key) + len(c.stored()) }

// stored returns the value that the change leaves, or nil for none.
func (c Change) stored() []byte {
	if c.Delete {
		return nil
	}
	return notNil(c.Value)
}

// Condition is that a key has a value. Nil means that the key is absent, and an empty slice is an empty value.
type Condition struct{ Key, Value []byte }

// Batch makes changes to any keys. Of two to one key, the later wins.
//
// The changes in one range are atomic, unless they come to more than MaxValueBytes. The batch as a
// whole is not: readers may see some ranges changed before others. If it fails once some may have
// changed, the error is [rangekit.ErrAmbiguous] as well as its cause.
func (c *Client) Batch(ctx context.Context, changes ...Change) error {
	if err := c.checkChanges(ctx, changes); err != nil {
		return err
	}
	sorted := slices.Clone(changes)
	slices.SortStableFunc(sorted, func(a, b Change) int { return bytes.Compare(a.Key, b.Key) })
	var applied atomic.Bool
	err := byRange(ctx, c, sorted, true, func(part []Change) (done int, err error) {
		for size := 0; done < len(part) && (done == 0 || size+part[done].bytes() <= rangekit.MaxPayloadBytes-headerBytes-lengthBytes); done++ {
			size += part[done].bytes()
		}
		_, err = c.writeOnce(ctx, batchRequest(nil, part[:done]))
		if err == nil || errors.Is(err, rangekit.ErrAmbiguous) {
			applied.Store(true)
		}
		return done, err
	})
	return partly(applied.Load(), err)
}

// Atomic makes the changes, in their order, if every condition holds, and reports whether it did.
// It is all or nothing, and applies once as CompareAndSwap does.
//
// All of its keys must be in one range, or it fails with [rangekit.ErrSpansRanges] and does nothing.
// Options.SplitKey can keep keys together. They and their values must fit in rangekit.MaxPayloadBytes.
func (c *Client) Atomic(ctx context.Context, conditions []Condition, changes ...Change) (applied bool, err error) {
	if len(conditions)+len(changes) == 0 {
		return true, nil
	}
	for _, condition := range conditions {
		if err := checkKey(condition.Key); err != nil {
			return false, err
		}
	}
	if err := c.checkChanges(ctx, changes); err != nil {
		return false, err
	}
	out, err := c.writeOnce(ctx, batchRequest(conditions, changes))
	return len(out) > 0, err
}

func (c *Client) checkChanges(ctx context.Context, changes []Change) error {
	for _, change := range changes {
		if err := cmp.Or(checkKey(change.Key), checkValue(change.stored())); err != nil {
			return fmt.Errorf("at %s: %w", rangedesc.FormatKey(change.Key), err)
		}
	}
	return c.checkUpgraded(ctx)
}

// batchRequest needs at least one condition or change.
func batchRequest(conditions []Condition, changes []Change) rangekit.Request {
	body := binary.BigEndian.AppendUint32(nil, uint32(len(conditions)))
	keys := make([][]byte, 0, len(conditions)+len(changes))
	add := func(key, value []byte) {
		keys = append(keys, key)
		body = appendField(appendField(body, notNil(key)), value)
	}
	for _, condition := range conditions {
		add(condition.Key, condition.Value)
	}
	for _, change := range changes {
		add(change.Key, change.stored())
	}
	span := spanOf(slices.MinFunc(keys, bytes.Compare), slices.MaxFunc(keys, bytes.Compare))
	return rangekit.Request{Span: span, Payload: payload(commandMagic, kindBatch, body)}
}

// applyBatch relies on an error to discard the writes before it.
func applyBatch(rw rangekit.ReadWriter, body []byte) ([]byte, error) {
	malformed := func() error { return fmt.Errorf("%w: a batch is cut short", ErrMalformed) }
	if len(body) < lengthBytes {
		return nil, malformed()
	}
	conditions, body := int64(binary.BigEndian.Uint32(body)), body[lengthBytes:]
	for ; conditions > 0 || len(body) > 0; conditions-- {
		key, value, rest, ok := cutTwoFields(body)
		if !ok {
			return nil, malformed()
		}
		body = rest
		if conditions > 0 {
			if met, err := holds(rw, key, value); !met {
				return nil, err
			}
		} else if err := store(rw, key, value); err != nil {
			return nil, err
		}
	}
	return []byte{1}, nil
}
