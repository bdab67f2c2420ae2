package watch

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/retry"
)

// leaderWait is how long one range with no leader holds up the covering of those after it.
const leaderWait = 2 * time.Second

func backoff() retry.Options { return retry.Options{MaxBackoff: time.Second} }

// establish covers a new watch, within the time of a request.
func (c *Client) establish(w *watch) error {
	ctx, cancel := context.WithTimeout(w.ctx, route.RequestTimeout)
	defer cancel()
	gaps := spanset.Of(w.span)
	var last error
	for range backoff().Attempts(ctx) {
		gaps, last = c.cover(ctx, w, gaps)
		if len(gaps) == 0 {
			return nil
		}
		if err := c.router.Err(); err != nil {
			return err
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return errs.Classify(base.ErrUnavailable, errs.Errorf("%w: no leader answered for %v: %v", ctx.Err(), gaps[0], last))
}

// lose opens gaps in the watches that overlap spans. The caller holds mu.
func (c *Client) lose(spans spanset.Set) {
	c.index.Visit(spans, func(w *watch, lost spanset.Set) {
		w.gaps.AddSet(lost)
		if !w.mending {
			w.mending = c.router.Go(func(ctx context.Context) { c.mend(ctx, w) })
		}
	})
}

// mend closes a watch's gaps, for as long as that takes.
func (c *Client) mend(ctx context.Context, w *watch) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.ctx, cancel)()
	var gaps spanset.Set
	for failures := 0; ctx.Err() == nil; {
		gaps = c.takeGaps(w, gaps)
		if len(gaps) == 0 {
			return
		}
		gaps, _ = c.cover(ctx, w, gaps)
		if len(gaps) > 0 {
			failures++
			_ = backoff().Wait(ctx, failures) // It fails only once ctx has ended.
		}
	}
}

// takeGaps returns the open gaps along with any new ones. If there are none, the mending has ended.
func (c *Client) takeGaps(w *watch, open spanset.Set) spanset.Set {
	c.mu.Lock()
	defer c.mu.Unlock()
	gaps := spanset.Of(append(w.gaps.Take(), open...)...).Intersect(spanset.Of(w.span))
	w.mending = len(gaps) > 0
	return gaps
}

// cover subscribes at the leaders of gaps. It returns those that are left, and why.
func (c *Client) cover(ctx context.Context, w *watch, gaps spanset.Set) (left spanset.Set, err error) {
	args := &wire.Admin{Subscription: &wire.Subscription{Client: c.id, Watch: w.number, Span: w.span}}
	take := func(resp wire.Response) (enough bool) {
		if resp.Subscribed != nil {
			gaps = c.subscribed(w, gaps, resp.Subscribed)
		}
		return len(gaps) == 0
	}
	// The leader of the first gap answers for all that its node leads.
	for len(gaps) > 0 && err == nil {
		var resp wire.Response
		try, cancel := context.WithTimeout(ctx, leaderWait)
		resp, err = c.router.Request(try, &wire.Request{Kind: wire.KindSubscribe, Span: gaps.Hull(), Admin: args})
		cancel()
		take(resp)
	}
	if len(gaps) > 0 && ctx.Err() == nil {
		c.router.AskAll(ctx, wire.Request{Kind: wire.KindSubscribe, Span: gaps.Hull(), Admin: args}, take)
	}
	return gaps, err
}

// subscribed closes the gaps that a node leads, and returns the others.
func (c *Client) subscribed(w *watch, gaps spanset.Set, s *wire.Subscribed) spanset.Set {
	led := own(s.Led)
	closed := gaps.Intersect(led)
	if len(closed) == 0 {
		return gaps
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link(s).covers(closed)
	w.notify(closed)
	return gaps.Minus(led)
}
