package feed

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
)

// keepFor is how long a mailbox is kept after its client last called.
const keepFor = 3 * wire.PollWait

// mailbox is one client's subscriptions and notices. Feed.mu guards it.
type mailbox struct {
	// id is random. So a client can tell a new mailbox from its old one, whose notices are lost.
	id, client uint64
	items      map[uint64]*spanset.Item[*mailbox] // By the client's number for the watch.
	expiry     *time.Timer

	changed, lost spanset.Pile
	filled        base.Signal
	sent          *wire.Notices // Read-only. It is sent again until the client has seen it.
}

func (f *Feed) open(client uint64) *mailbox {
	m := &mailbox{id: rand.Uint64(), client: client, items: map[uint64]*spanset.Item[*mailbox]{}, sent: new(wire.Notices)}
	m.expiry = time.AfterFunc(keepFor, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.drop(m)
	})
	f.byClient[client], f.mailboxes[m.id] = m, m
	return m
}

// drop forgets a mailbox, unless that has been done. The caller holds mu.
func (f *Feed) drop(m *mailbox) {
	if f.mailboxes[m.id] == nil {
		return
	}
	m.expiry.Stop()
	for watch := range m.items {
		f.unsubscribe(m, watch)
	}
	delete(f.byClient, m.client)
	delete(f.mailboxes, m.id)
	m.filled.Raise()
}

// Poll returns a mailbox's next notices. After wire.PollWait it returns none.
func (f *Feed) Poll(ctx context.Context, p *wire.Poll) (*wire.Notices, error) {
	f.notePoll(p)
	timeout := time.NewTimer(wire.PollWait)
	defer timeout.Stop()
	for waited := false; ; {
		notices, filled, err := f.collect(p, waited)
		if notices != nil || err != nil {
			return notices, err
		}
		select {
		case <-filled:
		case <-timeout.C:
			waited = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// notePoll keeps the mailbox alive, and drops the subscriptions that have ended.
func (f *Feed) notePoll(p *wire.Poll) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.mailboxes[p.Mailbox]
	if m == nil {
		return
	}
	m.expiry.Reset(keepFor)
	if p.Newest == 0 {
		return
	}
	for watch := range m.items {
		if _, open := slices.BinarySearch(p.Open, watch); watch <= p.Newest && !open {
			f.unsubscribe(m, watch)
		}
	}
}

// collect returns the answer to a poll, or else a channel that is closed when there may be one.
func (f *Feed) collect(p *wire.Poll, waited bool) (_ *wire.Notices, filled <-chan struct{}, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.mailboxes[p.Mailbox]
	switch {
	case m == nil:
		return nil, nil, errors.Newf("%w: the node no longer has the client's watches", base.ErrUnavailable)
	case p.Seen != m.sent.Number:
		return m.sent, nil, nil
	case !m.changed.Empty() || !m.lost.Empty():
		m.sent = &wire.Notices{Number: p.Seen + 1, Changed: m.changed.Take(), Lost: m.lost.Take()}
		return m.sent, nil, nil
	}
	m.sent = &wire.Notices{Number: p.Seen} // The client has what it held.
	if waited || len(m.items) == 0 {
		return &wire.Notices{Number: p.Seen, Unused: len(m.items) == 0}, nil, nil
	}
	return nil, m.filled.Next(), nil
}
