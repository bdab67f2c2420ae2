package kv

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/rangekit/rangekit"
)

// wanted is a key of a GetMany, and its place among those.
type wanted struct {
	name  []byte
	place int
}

func (w wanted) key() []byte { return w.name }

// GetMany returns the value of each key, in their order. A value is nil only if its key is absent.
//
// The keys of one range are read at one moment, unless they or their values come to more than
// MaxValueBytes. Different ranges are read at different moments. So, in a stale read, may be the
// parts of a range whose merge the client has not heard of.
func (c *Client) GetMany(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	all := make([]wanted, len(keys))
	for i, key := range keys {
		if err := checkKey(key); err != nil {
			return nil, err
		}
		all[i] = wanted{key, i}
	}
	if err := c.checkUpgraded(ctx); err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b wanted) int { return bytes.Compare(a.name, b.name) })
	values := make([][]byte, len(keys))
	err := byRange(ctx, c, all, c.mode != rangekit.FromNearestStale, func(part []wanted) (int, error) { return c.getSome(ctx, part, values) })
	if err != nil {
		return nil, err
	}
	return values, nil
}

// getSome puts the first values of keys in their places, and returns how many.
func (c *Client) getSome(ctx context.Context, keys []wanted, values [][]byte) (done int, err error) {
	var body []byte
	asked := 0
	for ; asked < len(keys) && len(body) < MaxValueBytes; asked++ {
		body = appendField(body, notNil(keys[asked].name))
	}
	out, err := c.read(ctx, rangekit.Request{Span: spanOf(keys[0].name, keys[asked-1].name), Payload: payload(queryMagic, kindGetMany, body)})
	if err != nil {
		return 0, err
	}
	for ; done == 0 || len(out) > 0; done++ {
		value, rest, ok := cutField(out)
		if !ok || done == asked {
			return 0, errStrangeAnswer
		}
		values[keys[done].place], out = value, rest
	}
	return done, nil
}

// getMany answers with as many values as fit.
func getMany(r rangekit.Reader, body []byte) (out []byte, err error) {
	for len(body) > 0 {
		key, rest, ok := cutField(body)
		if !ok {
			return nil, fmt.Errorf("%w: a key is cut short", ErrMalformed)
		}
		value, found, err := r.Get(key)
		if err != nil || len(out) > 0 && len(out)+lengthBytes+len(value) > rangekit.MaxPayloadBytes {
			return out, err
		}
		if found {
			value = notNil(value)
		} else {
			value = nil
		}
		out, body = appendField(out, value), rest
	}
	return out, nil
}
