package kv

import (
	"context"
	"encoding/binary"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// DeleteSpan removes every key in span. The zero Span has all keys.
//
// It is atomic in each range, and takes those in key order. If it fails after the first, the
// error is [rangekit.ErrAmbiguous] as well as its cause.
func (c *Client) DeleteSpan(ctx context.Context, span rangedesc.Span) error {
	if err := c.check(ctx, span); err != nil {
		return err
	}
	applied := false
	for rest, more := span, !isVoid(span); more; applied = true {
		part, err := c.deleteFirstPart(ctx, rest)
		if err != nil {
			return partly(applied, err)
		}
		rest, more = rest.After(part)
	}
	return nil
}

// deleteFirstPart deletes all that the first range of span has of it, and returns that part.
func (c *Client) deleteFirstPart(ctx context.Context, span rangedesc.Span) (rangedesc.Span, error) {
	holder, err := c.ranges.Locate(ctx, span.Start)
	if err == nil && !holder.Covers(span) { // It may have merged with the next.
		_, err = c.ranges.LocateNow(ctx, span.Start)
	}
	if err != nil {
		return rangedesc.Span{}, err
	}
	return c.inRangeOf(ctx, span.Start, span, func(part rangedesc.Span) error {
		_, err := c.writeOnce(ctx, rangekit.Request{Span: part, Payload: payload(commandMagic, kindDeleteSpan, nil)})
		return err
	})
}

// Count returns how many keys span has. It counts on the nodes, a page at a time as Scan reads, so
// it is no snapshot either: a key that is there throughout counts once.
func (c *Client) Count(ctx context.Context, span rangedesc.Span) (n int64, err error) {
	if err := c.check(ctx, span); err != nil {
		return 0, err
	}
	for rest := &span; rest != nil && !isVoid(*rest); {
		var out []byte
		out, rest, err = c.ranges.ReadPage(ctx, rangekit.Request{Span: *rest, Payload: payload(queryMagic, kindCount, nil), Mode: c.mode})
		if err != nil {
			return 0, err
		}
		if len(out) < limitBytes {
			return 0, errStrangeAnswer
		}
		n += int64(binary.BigEndian.Uint64(out))
		if next := out[limitBytes:]; len(next) > 0 {
			rest = &rangedesc.Span{Start: next, End: span.End}
		}
	}
	return n, nil
}

// count counts a page, which is small enough that no query takes long.
func count(r rangekit.Reader) ([]byte, error) {
	const mostKeys, mostBytes = 1 << 16, 16 * pageBytes
	var next []byte
	n, size := 0, 0
	err := r.Scan(r.Span(), func(key, value []byte) bool {
		if n == mostKeys || size >= mostBytes {
			next = key
			return false
		}
		n++
		size += len(key) + len(value)
		return true
	})
	return append(binary.BigEndian.AppendUint64(nil, uint64(n)), next...), err
}
