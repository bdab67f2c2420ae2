package kv

import (
	"context"
	"encoding/binary"
	"iter"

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
	return pairsOf(ctx, c.firstPage, span, limit)
}

// ScanReverse is Scan from the last key to the first.
func (c *Client) ScanReverse(ctx context.Context, span rangedesc.Span, limit int) iter.Seq2[Pair, error] {
	return pairsOf(ctx, c.lastPage, span, limit)
}

// pager returns pairs from one end of span, and what is left of it, or nil.
type pager func(ctx context.Context, span rangedesc.Span, limit int) (pairs []Pair, rest *rangedesc.Span, err error)

func pairsOf(ctx context.Context, page pager, span rangedesc.Span, limit int) iter.Seq2[Pair, error] {
	span = span.Clone()
	return func(yield func(Pair, error) bool) {
		for rest, left := &span, max(limit, 0); rest != nil && !isVoid(*rest); {
			var pairs []Pair
			var err error
			pairs, rest, err = page(ctx, *rest, left)
			if err != nil {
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

func (c *Client) firstPage(ctx context.Context, span rangedesc.Span, limit int) ([]Pair, *rangedesc.Span, error) {
	out, rest, err := c.ranges.ReadPage(ctx, rangekit.Request{Span: span, Payload: scanQuery(kindScan, limit), Mode: c.mode})
	if err != nil {
		return nil, nil, err
	}
	pairs, next, err := decodePage(out)
	if next != nil {
		rest = &rangedesc.Span{Start: next, End: span.End}
	}
	return pairs, rest, err
}

func (c *Client) lastPage(ctx context.Context, span rangedesc.Span, limit int) (pairs []Pair, rest *rangedesc.Span, err error) {
	if err := c.check(ctx, span); err != nil {
		return nil, nil, err
	}
	var out []byte
	part, err := c.inRangeOf(ctx, lastKey(span), span, func(part rangedesc.Span) (err error) {
		out, err = c.read(ctx, rangekit.Request{Span: part, Payload: scanQuery(kindScanReverse, limit)})
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	pairs, next, err := decodePage(out)
	switch {
	case next != nil:
		rest = &rangedesc.Span{Start: span.Start, End: rangedesc.Point(next).End}
	case len(part.Start) > 0:
		rest = &rangedesc.Span{Start: span.Start, End: part.Start}
	}
	return pairs, rest, err
}

func scanQuery(kind byte, limit int) []byte {
	return binary.BigEndian.AppendUint64(appendHeader(nil, queryMagic, kind, limitBytes), uint64(limit))
}

var errStrangeAnswer = errors.New("the answer is not one of kv's: do the nodes run kv.Machine?")

// decodePage returns the pairs of a page, and the key to go on from, or nil.
func decodePage(page []byte) (pairs []Pair, next []byte, err error) {
	for len(page) > 0 {
		key, value, rest, ok := cutTwoFields(page)
		switch {
		case !ok:
			return nil, nil, errStrangeAnswer
		case value == nil:
			next = notNil(key)
		default:
			pairs = append(pairs, Pair{key, value})
		}
		page = rest
	}
	return pairs, next, nil
}

// scan makes a page: two fields for each pair. A page that is full ends with the
// key to go on from, and a nil value.
func scan(walk func(rangedesc.Span, func(key, value []byte) bool) error, span rangedesc.Span, limit uint64) (page []byte, err error) {
	var count uint64
	err = walk(span, func(key, value []byte) bool {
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
