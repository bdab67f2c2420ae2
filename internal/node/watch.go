package node

import (
	"context"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/node/feed"
	"github.com/rangekit/rangekit/internal/node/lead"
	"github.com/rangekit/rangekit/internal/node/publish"
	"github.com/rangekit/rangekit/internal/node/upkeep"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// watcher passes the changes of the stores' ranges to upkeep, and to the index. It implements store.Watcher.
type watcher struct {
	*upkeep.Upkeep
	publisher *publish.Publisher
}

func (w watcher) Changed(r *store.Range) {
	w.Upkeep.Changed(r)
	w.publisher.Changed(r)
}

// observer passes what the stores' leaders do to watches, and to the host's work. It
// implements store.Observer.
type observer struct {
	*feed.Feed
	lead *lead.Runner
}

func (o observer) TenureChanged(r *store.Range, was, now *store.Tenure) {
	o.lead.Changed(r.ID(), was, now)
	if was == nil {
		return
	}
	lost := spanset.Of(was.Desc.Span)
	if now != nil && now.Term == was.Term {
		lost = lost.Minus(spanset.Of(now.Desc.Span))
	}
	o.Lost(lost)
}

// subscribe answers a KindSubscribe.
func (n *Node) subscribe(ctx context.Context, req *wire.Request) (wire.Response, error) {
	if n.leaving.Err() != nil {
		return wire.Response{}, base.ErrNodeClosing
	}
	if req.Store != 0 {
		s, err := n.store(req.Store)
		if err == nil {
			_, err = s.Leader(ctx, req.Span.Start)
		}
		if err != nil {
			return wire.Response{}, err
		}
	}
	mailbox, err := n.feed.Subscribe(req.Admin.Subscription)
	if err != nil {
		return wire.Response{}, err
	}
	led := n.led(req.Span)
	if req.Store != 0 && (len(led) == 0 || !led[0].Contains(req.Span.Start)) {
		return wire.Response{}, errs.Errorf("%w: %v does not yet serve %s", base.ErrNotLeader, req.Store, rangedesc.FormatKey(req.Span.Start))
	}
	return wire.Response{Subscribed: &wire.Subscribed{Node: n.self.Node, Mailbox: mailbox, Led: led}}, nil
}

// led returns the parts of span in which the node has tenure, or as many of the first as fit an answer.
func (n *Node) led(span rangedesc.Span) spanset.Set {
	var spans []rangedesc.Span
	size := 0
	for _, r := range n.overlapping(span) {
		if tenure := r.Tenure(); tenure != nil && size < pageBytes {
			spans = append(spans, tenure.Desc.Span.Intersect(span))
			size += tenure.Desc.Span.Size()
		}
	}
	return spanset.Of(spans...)
}
