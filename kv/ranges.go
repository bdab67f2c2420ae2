package kv

import (
	"bytes"
	"context"
	"fmt"
	"sort"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

// rangesAtOnce is how many ranges one call has requests under way to.
const rangesAtOnce = 32

// inRangeOf calls do with the part of span that is in the range of key, and again if that turns
// out to have split. It returns the last part.
func (c *Client) inRangeOf(ctx context.Context, key []byte, span rangedesc.Span, do func(part rangedesc.Span) error) (rangedesc.Span, error) {
	for range (retry.Options{ImmediateRetries: 3, InitialBackoff: time.Millisecond}).Attempts(ctx) {
		holder, err := c.ranges.Locate(ctx, key)
		if err != nil {
			return rangedesc.Span{}, err
		}
		part := span.Intersect(holder)
		request := part
		if len(part.Start) == 0 && len(part.End) == 0 { // A request may not have the zero Span.
			request.End = rangedesc.Point(lastKey(part)).End
		}
		if err := do(request); !errors.Is(err, rangekit.ErrSpansRanges) {
			return part, err
		}
	}
	return rangedesc.Span{}, ctx.Err()
}

// keyed is an item that has a key.
type keyed interface{ key() []byte }

// byRange passes items, which are in key order, to send. Each call gets some of one range, and says
// how many of the first it has dealt with. After an error it begins no other range.
//
// With exact, it first makes sure that no two of its ranges have merged, so that each range gets one call.
func byRange[T keyed](ctx context.Context, c *Client, items []T, exact bool, send func(part []T) (done int, err error)) error {
	groups, err := groupByRange(ctx, c, items)
	if err == nil && exact && len(groups) > 1 {
		err = atOnce(groups[:len(groups)-1], func(group []T) error {
			_, err := c.ranges.LocateNow(ctx, group[0].key())
			return err
		})
		if err == nil {
			groups, err = groupByRange(ctx, c, items)
		}
	}
	if err != nil {
		return err
	}
	return atOnce(groups, func(group []T) error { return sendAll(ctx, c, group, send) })
}

// groupByRange goes by the ranges as the client knows them.
func groupByRange[T keyed](ctx context.Context, c *Client, items []T) (groups [][]T, _ error) {
	for len(items) > 0 {
		holder, err := c.ranges.Locate(ctx, items[0].key())
		if err != nil {
			return nil, err
		}
		group := within(items, holder)
		groups, items = append(groups, group), items[len(group):]
	}
	return groups, nil
}

// atOnce calls do for several groups at a time, and begins no more after an error.
func atOnce[T keyed](groups [][]T, do func(group []T) error) error {
	var calls errgroup.Group
	calls.SetLimit(rangesAtOnce)
	var failed atomic.Bool
	for i := 0; i < len(groups) && !failed.Load(); i++ {
		calls.Go(func() error {
			err := do(groups[i])
			if err != nil {
				failed.Store(true)
			}
			return err
		})
	}
	return calls.Wait()
}

// sendAll is byRange for items that seem to be in one range, with one request at a time.
func sendAll[T keyed](ctx context.Context, c *Client, items []T, send func(part []T) (done int, err error)) error {
	for len(items) > 0 {
		first, done := items[0].key(), 0
		_, err := c.inRangeOf(ctx, first, rangedesc.Span{Start: first}, func(part rangedesc.Span) (err error) {
			done, err = send(within(items, part))
			return err
		})
		if err != nil {
			return err
		}
		items = items[done:]
	}
	return nil
}

// within returns the items that come before the end of span.
func within[T keyed](items []T, span rangedesc.Span) []T {
	return items[:sort.Search(len(items), func(i int) bool { return !span.EndsAfter(items[i].key()) })]
}

// spanOf returns the least span that has both keys.
func spanOf(first, last []byte) rangedesc.Span {
	return rangedesc.Span{Start: first, End: rangedesc.Point(last).End}
}

// lastKey returns the greatest key that span can hold.
func lastKey(span rangedesc.Span) []byte {
	if before, cut := bytes.CutSuffix(span.End, []byte{0}); cut {
		return before
	}
	key := bytes.Repeat([]byte{0xff}, rangekit.MaxKeyBytes)
	if n := copy(key, span.End); n > 0 {
		key[n-1]--
	}
	return key
}

// isVoid reports whether span ends where it starts. One that ends before that is a mistake.
func isVoid(span rangedesc.Span) bool { return len(span.End) > 0 && bytes.Equal(span.Start, span.End) }

// check refuses a span that is out of order or too long, and then does as checkUpgraded.
func (c *Client) check(ctx context.Context, span rangedesc.Span) error {
	if span.IsEmpty() && !isVoid(span) {
		return fmt.Errorf("%w: the span %v does not end after it starts", rangekit.ErrInvalidRequest, span)
	}
	// A bound may be the successor of the longest key.
	for _, bound := range [...][]byte{span.Start, span.End} {
		if err := checkKey(bytes.TrimSuffix(bound, []byte{0})); err != nil {
			return err
		}
	}
	return c.checkUpgraded(ctx)
}

// checkUpgraded fails while any node speaks only protocol 1. Its machine would halt on the kinds that came later.
func (c *Client) checkUpgraded(ctx context.Context) error {
	if c.ranges.MachineName() != "" {
		return nil
	}
	if _, err := c.ranges.MachineVersion(ctx); err != nil || c.ranges.MachineName() != "" { // That brings the name up to date.
		return err
	}
	return errors.Newf("%w: this call must wait until every node of the cluster has been upgraded", rangekit.ErrUnavailable)
}

func checkKey(key []byte) error {
	if len(key) > rangekit.MaxKeyBytes {
		return errors.Newf("%w: the key has %d bytes, and the limit is %d", rangekit.ErrTooLarge, len(key), rangekit.MaxKeyBytes)
	}
	return nil
}

// partly is the error of a write to several ranges. If some may have applied, it must not say that none has.
func partly(mayHaveApplied bool, err error) error {
	if err == nil || !mayHaveApplied || errors.Is(err, rangekit.ErrAmbiguous) {
		return err
	}
	return fmt.Errorf("%w: it may have applied in some ranges, and failed in another: %w", rangekit.ErrAmbiguous, err)
}
