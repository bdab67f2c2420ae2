// Package watch is a client's side of watches. Package feed is the nodes'.
//
// Each key of a watch is either covered, by a node that leads it and will say when it stops, or in a
// gap. A gap opens when a node says so, or cannot be polled. It closes when a leader takes the
// subscription, and is then yielded whole, since nobody vouches for the time in between. So a notice
// follows every write: from the leader that applied it, or else from the closing of a gap.
//
// All of a client's watches share one poll of each node that covers any of them.
package watch

import (
	"context"
	"math/rand/v2"
	"sync"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/rangedesc"
)

// MaxWatches is how many a client may have open.
const MaxWatches = 100_000

// Client is safe for concurrent use. Its goroutines stop when the router closes.
type Client struct {
	router *route.Router
	id     uint64

	mu      sync.Mutex // Guards these, the watches and the links.
	index   spanset.Index[*watch]
	watches map[uint64]*spanset.Item[*watch] // By number.
	newest  uint64                           // The number of the latest watch.
	ended   uint64                           // How many have.
	links   map[uint64]*link                 // By mailbox.
}

type watch struct {
	number uint64
	span   rangedesc.Span
	ctx    context.Context // Ends with the watch.
	bell   base.Bell       // Rung when notices has more.

	notices, gaps spanset.Pile // Both may reach beyond span.
	mending       bool         // A goroutine is closing its gaps.
}

// New returns a client with no watches, which costs nothing.
func New(router *route.Router) *Client {
	return &Client{router: router, id: rand.Uint64(), watches: map[uint64]*spanset.Item[*watch]{}, links: map[uint64]*link{}}
}

// Watch passes span to notify once all of it is covered, and then the parts that may have changed.
// It returns nil once notify returns false.
func (c *Client) Watch(ctx context.Context, span rangedesc.Span, notify func(rangedesc.Span) bool) error {
	if err := base.CheckSpan(span); err != nil {
		return err
	}
	if err := c.router.RequireProtocol2(ctx, "a watch"); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := &watch{span: span.Clone(), ctx: ctx, bell: base.NewBell()}
	if err := c.add(w); err != nil {
		return err
	}
	defer c.remove(w)
	if err := c.establish(w); err != nil {
		return errs.Wrapf(err, "watching %v", span)
	}
	c.take(w) // The first notice covers these.
	for notices := spanset.Of(w.span); ; notices = c.take(w) {
		for _, changed := range notices {
			if ctx.Err() == nil && !notify(changed.Intersect(w.span).Clone()) {
				return nil
			}
		}
		select {
		case <-w.bell:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.router.Done():
			return c.router.Err()
		}
	}
}

func (c *Client) add(w *watch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.watches) >= MaxWatches {
		return errors.Newf("%w: the client has %d watches open, which is the limit", base.ErrTooLarge, MaxWatches)
	}
	c.newest++
	w.number = c.newest
	c.watches[w.number] = c.index.Add(w.span, w)
	return nil
}

// remove forgets a watch. The nodes hear of that with a later poll.
func (c *Client) remove(w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index.Remove(c.watches[w.number])
	delete(c.watches, w.number)
	c.ended++
}

func (c *Client) take(w *watch) spanset.Set {
	c.mu.Lock()
	notices := w.notices
	w.notices = spanset.Pile{}
	c.mu.Unlock()
	return notices.Take()
}

// notify gives a watch spans that overlap its own. The caller holds Client.mu.
func (w *watch) notify(spans spanset.Set) {
	w.notices.AddSet(spans)
	w.bell.Ring()
}
