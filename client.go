package rangekit

import (
	"context"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Client uses a cluster. It is safe for concurrent use. Each call is routed to
// its range's leader, and a key names the range that holds it.
//
// A read or a write waits until its context's deadline, five minutes at most, or
// for 20 s if it has none. An operation has a deadline of its own as well: see
// docs/guarantees.md.
type Client struct {
	router *route.Router
	close  func() error // Closes what owns the router: the node, or else the router itself.
}

// Request is a command or a query.
type Request struct {
	// Span is the keys that it may touch, all in one range. Write and Read refuse
	// the zero Span.
	Span    rangedesc.Span
	Payload []byte
	// ID is optional. A write with an ID applies once, however often it is sent
	// with the same Span.Start within IDRetention, and gives the same result each time.
	// With another payload or Span.End, it fails with ErrIDReused.
	ID []byte
}

// Write runs a command on every replica, and returns its result once it is
// durable on a quorum. Without an ID, a write that fails with [ErrAmbiguous]
// cannot safely be sent again. With one, the client does that itself.
func (c *Client) Write(ctx context.Context, r Request) ([]byte, error) {
	resp, err := c.request(ctx, wire.KindWrite, r)
	return resp.Payload, err
}

// Read runs a query. It sees every write that was acknowledged before it began.
func (c *Client) Read(ctx context.Context, r Request) ([]byte, error) {
	resp, err := c.request(ctx, wire.KindRead, r)
	return resp.Payload, err
}

// ReadPage is Read over the part of r.Span that is in its first range. It returns
// the rest of the span, or nil. Each page is consistent by itself, but not with
// the others.
func (c *Client) ReadPage(ctx context.Context, r Request) (out []byte, rest *rangedesc.Span, err error) {
	resp, err := c.request(ctx, wire.KindReadPage, r)
	return resp.Payload, resp.Rest, err
}

func (c *Client) request(ctx context.Context, kind wire.Kind, r Request) (wire.Response, error) {
	req := &wire.Request{Kind: kind, Span: r.Span, Payload: r.Payload, ID: r.ID}
	if err := req.Validate(); err != nil {
		return wire.Response{}, err
	}
	resp, err := c.router.Request(ctx, req)
	if err != nil {
		return wire.Response{}, publicError(err)
	}
	return resp, nil
}

// Close closes a dialled client. On a node's client, it closes the node.
func (c *Client) Close() error { return c.close() }
