package watch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// pollGrace is how long past wire.PollWait the answer to a poll may take.
	pollGrace = 5 * time.Second
	// listEvery is how often a poll may list the open watches, so that a node drops the others.
	listEvery = time.Second
)

// link polls one mailbox, on a goroutine of its own.
type link struct {
	node    rangedesc.NodeID
	mailbox uint64

	// Client.mu guards these.
	covered spanset.Pile // All that the node has ever covered.
	renewed bool         // It has come to cover more since the last poll was sent.

	// These are the goroutine's: when it last listed the open watches, and how many had then ended.
	listed      time.Time
	listedEnded uint64
}

// link returns the link to a mailbox, and starts it if need be. The caller holds mu.
func (c *Client) link(s *wire.Subscribed) *link {
	l := c.links[s.Mailbox]
	if l == nil {
		l = &link{node: s.Node, mailbox: s.Mailbox}
		c.links[l.mailbox] = l
		c.router.Go(func(ctx context.Context) { c.follow(ctx, l) }) // If it has closed, so do the watches.
	}
	return l
}

func (l *link) covers(spans spanset.Set) {
	l.covered.AddSet(spans)
	l.renewed = true
}

// follow polls until the mailbox is of no more use, or cannot be reached.
func (c *Client) follow(ctx context.Context, l *link) {
	var seen uint64
	for {
		poll, cancel := context.WithTimeout(ctx, wire.PollWait+pollGrace)
		resp, err := c.router.Node(poll, l.node, &wire.Request{Kind: wire.KindPoll, Admin: &wire.Admin{Poll: c.nextPoll(l, seen)}})
		cancel()
		if err != nil || resp.Notices == nil {
			c.fail(l)
			return
		}
		seen = resp.Notices.Number
		goOn := c.deliver(l, resp.Notices)
		if !goOn {
			return
		}
	}
}

func (c *Client) nextPoll(l *link, seen uint64) *wire.Poll {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.renewed = false
	p := &wire.Poll{Mailbox: l.mailbox, Seen: seen}
	if l.listedEnded != c.ended && time.Since(l.listed) >= listEvery {
		l.listed, l.listedEnded = time.Now(), c.ended
		p.Newest, p.Open = c.newest, slices.Sorted(maps.Keys(c.watches))
	}
	return p
}

// deliver passes notices to the watches, and reports whether the link is still needed.
func (c *Client) deliver(l *link, notices *wire.Notices) (needed bool) {
	changed, lost := own(notices.Changed), own(notices.Lost)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index.Visit(changed, (*watch).notify)
	c.lose(lost)
	if notices.Unused && !l.renewed {
		delete(c.links, l.mailbox)
		return false
	}
	return true
}

// fail ends a link whose node can no longer be relied on.
func (c *Client) fail(l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.links, l.mailbox)
	c.lose(l.covered.Take())
}

// own copies a node's spans. A watch that kept them would keep the whole frame that they came in.
func own(spans []rangedesc.Span) spanset.Set {
	copies := make([]rangedesc.Span, len(spans))
	for i, span := range spans {
		copies[i] = span.Clone()
	}
	return spanset.Of(copies...)
}
