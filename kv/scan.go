package kv

import (
	"context"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// pageBytes bounds a page of a scan, unless its only pair is larger.
const pageBytes = 1 << 20

// Pair is a key and its value.
type Pair struct{ Key, Value []byte }

// Scan yields the pairs in span in key order: all of them, or with a positive
// limit that many at most. An error is the last thing that it yields.
//
// It reads a page at a time, of about 1 MiB and within one range. A page is
// consistent by itself, but not with the others: a scan is not a snapshot. However
// ranges split, merge and move under it, no key comes twice, and every key that is
// there throughout comes once. Pairs share their page's memory, so copy the ones
// that you keep for long.
func (c *Client) Scan(ctx context.Context, span rangedesc.Span, limit int) iter.Seq2[Pair, error] {
	span = span.Clone()
	return func(yield func(Pair, error) bool) {
		for rest, left := &span, max(limit, 0); rest != nil; {
			var pairs []Pair
			var err error
			if pairs, rest, err = c.page(ctx, *rest, left); err != nil {
				yield(Pair{}, err)
				return
			}
			for _, pair := range pairs {
				if !yield(pair, nil) || left == 1 {
					return
				}
				left = max(left-1, 0)
			}
		}
	}
}

// page returns the first pairs of span, and what is left of it, or nil.
func (c *Client) page(ctx context.Context, span rangedesc.Span, limit int) (pairs []Pair, rest *rangedesc.Span, err error) {
	if len(span.End) > 0 && slices.Equal(span.Start, span.End) {
		return nil, nil, nil
	}
	query := binary.BigEndian.AppendUint64(appendHeader(nil, queryMagic, kindScan, limitBytes), uint64(limit))
	out, rest, err := c.ranges.ReadPage(ctx, rangekit.Request{Span: span, Payload: query})
	for err == nil && len(out) > 0 {
		key, value, more, ok := cutTwoFields(out)
		switch out = more; {
		case !ok:
			err = errors.New("the answer is not a page of pairs: do the nodes run kv.Machine?")
		case value == nil:
			rest = &rangedesc.Span{Start: key, End: span.End}
		default:
			pairs = append(pairs, Pair{key, value})
		}
	}
	return pairs, rest, err
}

// scan makes a page: two fields for each pair. A page that is full ends with the
// key to go on from, and a nil value.
func scan(r rangekit.Reader, limit uint64) (page []byte, err error) {
	var count uint64
	err = r.Scan(r.Span(), func(key, value []byte) bool {
		if count > 0 && len(page)+2*lengthBytes+len(key)+len(value) > pageBytes {
			page = appendField(appendField(page, key), nil)
			return false
		}
		page = appendField(appendField(page, notNil(key)), notNil(value))
		count++
		return count != limit
	})
	return page, err
}

func notNil(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}
