// Package kv is a ready-made state machine that maps keys to values, and its
// typed client. It uses rangekit's public API alone, so it is also a model for a
// machine of your own.
//
// Give [Machine] to every node as Options.Machine, and wrap any client with [New].
// Keys are any bytes up to rangekit.MaxKeyBytes, the empty key included.
package kv

import (
	"context"
	"crypto/rand"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit"
)

// MaxValueBytes is the length of the longest value: 32 MiB. A longer one is
// refused with [rangekit.ErrTooLarge].
const MaxValueBytes = 32 << 20

// Client uses a cluster whose nodes run [Machine]. It is safe for concurrent use.
// Every call on one key is linearizable, unless [Client.From] makes it stale. A call on several
// says what of it is atomic. It keeps none of its arguments, and what it returns is the caller's.
type Client struct {
	ranges *rangekit.Client
	mode   rangekit.ReadMode
	fence  rangekit.Fence
}

// New returns a client that works through c, for as long as c is open.
func New(c *rangekit.Client) *Client { return &Client{ranges: c} }

// From returns a client like c whose reads have a mode.
func (c *Client) From(mode rangekit.ReadMode) *Client {
	return &Client{ranges: c.ranges, mode: mode, fence: c.fence}
}

// Fenced returns a client like c whose writes carry a fence, and so can fail with [rangekit.ErrFenced].
func (c *Client) Fenced(fence rangekit.Fence) *Client {
	return &Client{ranges: c.ranges, mode: c.mode, fence: fence}
}

func (c *Client) read(ctx context.Context, r rangekit.Request) ([]byte, error) {
	r.Mode = c.mode
	return c.ranges.Read(ctx, r)
}

func (c *Client) write(ctx context.Context, r rangekit.Request) ([]byte, error) {
	r.Fence = c.fence
	return c.ranges.Write(ctx, r)
}

// writeOnce gives r a fresh ID, so that it applies once and has an answer even if its leader fails.
func (c *Client) writeOnce(ctx context.Context, r rangekit.Request) ([]byte, error) {
	r.ID = make([]byte, 16)
	_, _ = rand.Read(r.ID) // It never fails.
	return c.write(ctx, r)
}

// Get returns key's value, which is nil only if the key is absent.
func (c *Client) Get(ctx context.Context, key []byte) (value []byte, found bool, err error) {
	out, err := c.read(ctx, pointRequest(key, queryMagic, kindGet, 0))
	if err != nil {
		return nil, false, err
	}
	value, found = decodeFound(out)
	return value, found, nil
}

// Put sets key's value. A nil value is an empty one.
//
// It carries no request ID, so it can fail with [rangekit.ErrAmbiguous]. To send
// it again then may overwrite what another writer has put in between.
func (c *Client) Put(ctx context.Context, key, value []byte) error {
	if err := checkValue(value); err != nil {
		return err
	}
	r := pointRequest(key, commandMagic, kindPut, len(value))
	r.Payload = append(r.Payload, value...)
	_, err := c.write(ctx, r)
	return err
}

// Delete removes key, if it is there. Like Put, it carries no request ID.
func (c *Client) Delete(ctx context.Context, key []byte) error {
	_, err := c.write(ctx, pointRequest(key, commandMagic, kindDelete, 0))
	return err
}

// CompareAndSwap sets key's value to next if it is old. For both, nil means that
// the key is absent, and an empty slice is an empty value. Together they must fit
// in rangekit.MaxPayloadBytes.
//
// Each call has a fresh request ID, so it applies once and reports what it did
// even if its leader fails. It is ambiguous only if time runs out first.
func (c *Client) CompareAndSwap(ctx context.Context, key, old, next []byte) (swapped bool, err error) {
	if err := checkValue(next); err != nil {
		return false, err
	}
	r := pointRequest(key, commandMagic, kindSwap, 2*lengthBytes+len(old)+len(next))
	r.Payload = appendField(appendField(r.Payload, old), next)
	out, err := c.writeOnce(ctx, r)
	return len(out) > 0, err
}

func checkValue(value []byte) error {
	if len(value) > MaxValueBytes {
		return errors.Newf("%w: the value has %d bytes, and the limit is %d", rangekit.ErrTooLarge, len(value), MaxValueBytes)
	}
	return nil
}

// pointRequest returns a request for key whose payload is a header with room for
// the body. The span, which is rangedesc.Point(key), shares its one allocation.
func pointRequest(key []byte, magic string, kind byte, body int) (r rangekit.Request) {
	n := len(key)
	buf := make([]byte, n+1, n+1+headerBytes+body)
	copy(buf, key)
	r.Span.Start, r.Span.End = buf[:n:n], buf[:n+1:n+1]
	r.Payload = appendHeader(buf[n+1:], magic, kind, body)
	return r
}
