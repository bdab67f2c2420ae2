// Package feed is a node's side of watches: it tells clients which keys its leaders have written.
//
// A client subscribes to a span, and learns which parts of it the node leads. From then on its
// mailbox gets each write to the span that the node applies as a leader, and word of each part that
// the node stops leading. Package watch then finds the next leader. Nothing here is durable or
// wakes a range, and a mailbox that is not emptied keeps wider spans in place of more.
package feed

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// The most that a node keeps, for all its clients together.
const maxSubscriptions, maxMailboxes = 1 << 20, 1 << 14

// Feed is for any goroutine.
type Feed struct {
	subscriptions atomic.Int64
	intake        intake

	mu        sync.Mutex // Guards these, and the mailboxes. It comes before intake's.
	index     spanset.Index[*mailbox]
	byClient  map[uint64]*mailbox
	mailboxes map[uint64]*mailbox // By their own IDs.
}

// intake is what the stores have said, until it is delivered. So a write never waits for a delivery.
type intake struct {
	bell base.Bell

	mu            sync.Mutex
	changed, lost spanset.Pile
}

// New returns a feed, which delivers while Run does.
func New() *Feed {
	return &Feed{intake: intake{bell: base.NewBell()}, byClient: map[uint64]*mailbox{}, mailboxes: map[uint64]*mailbox{}}
}

// WantsWrites reports whether anything is watched.
func (f *Feed) WantsWrites() bool { return f.subscriptions.Load() > 0 }

// Wrote takes spans that a leader has written.
func (f *Feed) Wrote(spans []rangedesc.Span) { f.intake.add(&f.intake.changed, spans) }

// Lost takes spans that the node has stopped leading.
func (f *Feed) Lost(spans spanset.Set) {
	if f.WantsWrites() {
		f.intake.add(&f.intake.lost, spans)
	}
}

func (in *intake) add(pile *spanset.Pile, spans []rangedesc.Span) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, span := range spans {
		pile.Add(span)
	}
	in.bell.Ring()
}

func (in *intake) take() (changed, lost spanset.Pile) {
	in.mu.Lock()
	defer in.mu.Unlock()
	changed, lost = in.changed, in.lost
	in.changed, in.lost = spanset.Pile{}, spanset.Pile{}
	return changed, lost
}

// Run delivers until ctx ends, and then drops every mailbox.
func (f *Feed) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-f.intake.bell:
		case <-ctx.Done():
		}
		f.mu.Lock()
		f.deliver()
		f.mu.Unlock()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.mailboxes {
		f.drop(m)
	}
}

// deliver empties the intake into the mailboxes. The caller holds mu.
func (f *Feed) deliver() {
	changed, lost := f.intake.take()
	f.distribute(changed.Take(), func(m *mailbox) *spanset.Pile { return &m.changed })
	f.distribute(lost.Take(), func(m *mailbox) *spanset.Pile { return &m.lost })
}

// distribute gives each mailbox the spans that overlap its subscriptions, once however many do.
func (f *Feed) distribute(set spanset.Set, pileOf func(*mailbox) *spanset.Pile) {
	given := map[*mailbox]rangedesc.Span{} // The last span that each has had.
	f.index.Visit(set, func(m *mailbox, overlapped spanset.Set) {
		if last, had := given[m]; had {
			overlapped = overlapped.After(last)
		}
		if len(overlapped) > 0 {
			given[m] = overlapped[len(overlapped)-1]
			pileOf(m).AddSet(overlapped)
			m.filled.Raise()
		}
	})
}

// Subscribe adds a subscription, unless the feed has it, and returns the client's mailbox. Only
// then may the caller look at what the node leads.
func (f *Feed) Subscribe(s *wire.Subscription) (mailbox uint64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.byClient[s.Client]
	if f.subscriptions.Load() >= maxSubscriptions || m == nil && len(f.mailboxes) >= maxMailboxes {
		return 0, errors.Newf("%w: the node has too many watches", base.ErrOverloaded)
	}
	if m == nil {
		m = f.open(s.Client)
	}
	m.expiry.Reset(keepFor)
	if m.items[s.Watch] == nil {
		f.deliver() // What came before is no news to it.
		m.items[s.Watch] = f.index.Add(s.Span.Clone(), m)
		f.subscriptions.Add(1)
	}
	return m.id, nil
}

func (f *Feed) unsubscribe(m *mailbox, watch uint64) {
	f.index.Remove(m.items[watch])
	delete(m.items, watch)
	f.subscriptions.Add(-1)
}
