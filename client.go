package rangekit

import (
	"context"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/cluster/watch"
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
	router  *route.Router
	watches *watch.Client
	close   func() error // Closes what owns the router: the node, or else the router itself.
}

func newClient(router *route.Router, closeOwner func() error) *Client {
	return &Client{router: router, watches: watch.New(router), close: closeOwner}
}

// ReadMode says where a query runs.
//
// The nearest replica is one on the caller's own node, or else the one that shares the most tiers of
// locality with the caller. Non-voters count. If it cannot serve, the next nearest does.
type ReadMode int

const (
	// FromLeader is linearizable: the query sees every write that was acknowledged before it began.
	FromLeader ReadMode = iota
	// FromNearest is linearizable too. The nearest replica asks its leader how far it must
	// apply its log, so no value travels further than from that replica.
	FromNearest
	// FromNearestStale asks no other replica, and so needs no quorum. The query sees the range as
	// it was at some earlier moment. A replica that is cut off may be behind by any amount, and a
	// later read may be further behind than this one.
	FromNearestStale
)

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
	// Mode is for reads.
	Mode ReadMode
	// Fence, unless it is zero, lets the request take effect only under that leadership.
	// Otherwise it fails with ErrFenced. A read with a fence must be FromLeader.
	Fence Fence
}

// Write runs a command on every replica, and returns its result once it is
// durable on a quorum. Without an ID, a write that fails with [ErrAmbiguous]
// cannot safely be sent again. With one, the client does that itself.
func (c *Client) Write(ctx context.Context, r Request) ([]byte, error) {
	resp, err := c.request(ctx, wire.KindWrite, r)
	return resp.Payload, err
}

// Read runs a query. Unless its Mode is FromNearestStale, it sees every write that was
// acknowledged before it began.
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
	req := &wire.Request{Kind: kind, Span: r.Span, Payload: r.Payload, ID: r.ID, Mode: wire.ReadMode(r.Mode)}
	if r.Fence != (Fence{}) {
		req.Fence = new(wire.Fence(r.Fence))
	}
	if err := req.Validate(); err != nil {
		return wire.Response{}, err
	}
	if req.Fence != nil { // An older leader would ignore it.
		if err := c.router.RequireProtocol2(ctx, "a fence"); err != nil {
			return wire.Response{}, err
		}
	}
	resp, err := c.router.Request(ctx, req)
	if err != nil {
		return wire.Response{}, publicError(err)
	}
	return resp, nil
}

// Locate returns the span of the range that holds key, as the client last knew it. It is for cutting
// work into requests, and seldom makes a call. The range may have split since. A request then fails
// with [ErrSpansRanges], after which Locate knows better.
func (c *Client) Locate(ctx context.Context, key []byte) (rangedesc.Span, error) {
	return c.router.Locate(ctx, key)
}

// LocateNow is Locate as the range's leader has it, after which Locate knows that too. Nothing else
// need tell a client that ranges have merged.
func (c *Client) LocateNow(ctx context.Context, key []byte) (rangedesc.Span, error) {
	report, err := c.router.Describe(ctx, key)
	return report.Desc.Span.Clone(), err
}

// Close closes a dialled client. On a node's client, it closes the node.
func (c *Client) Close() error { return c.close() }
