package route

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// askTimeout bounds a question to every node.
const askTimeout = 3 * time.Second

// gather runs n asks at once, and passes each answer to take, one at a time,
// until take has enough. It returns the errors of the asks that failed.
func gather(ctx context.Context, n int, ask func(ctx context.Context, i int) (wire.Response, error), take func(wire.Response) (enough bool)) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var mu sync.Mutex // Held while take runs.
	var asks sync.WaitGroup
	failures := make([]error, n)
	for i := range n {
		asks.Go(func() {
			resp, err := ask(ctx, i)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures[i] = err
				return
			}
			enough := take(resp)
			if enough {
				cancel()
			}
		})
	}
	asks.Wait()
	return errs.Join(failures...)
}

// AskAll sends req to every node that can be reached. A node that does not answer only
// leaves a gap in what the caller learns.
//
// A client also tries those that the others have given up, for a moment. They may be on the
// far side of a partition, with ranges that serve.
func (r *Router) AskAll(ctx context.Context, req wire.Request, take func(wire.Response) (enough bool)) {
	r.ask(ctx, r.directory.Snapshot().Nodes, req, take)
}

// ask is AskAll for some of the nodes.
func (r *Router) ask(ctx context.Context, nodes []wire.NodeInfo, req wire.Request, take func(wire.Response) (enough bool)) {
	_ = gather(ctx, len(nodes), func(ctx context.Context, i int) (wire.Response, error) {
		if r.local == nil && !r.vouchedFor(nodes[i]) {
			if err := r.connect(ctx, targetOf(nodes[i])); err != nil {
				return wire.Response{}, err
			}
		}
		return r.callNode(ctx, nodes[i].Node, new(req))
	}, take)
}

// askPages is ask, repeated until no node has stopped short of the end of req's span. So take
// may be given a report more than once.
func (r *Router) askPages(ctx context.Context, nodes []wire.NodeInfo, req wire.Request, take func(wire.Response) (enough bool)) {
	enough := false
	for more := true; more && !enough && ctx.Err() == nil; {
		var next []byte // The earliest key at which any node stopped short.
		r.ask(ctx, nodes, req, func(resp wire.Response) bool {
			enough = take(resp) || enough
			if resp.Rest != nil && (next == nil || bytes.Compare(resp.Rest.Start, next) < 0) {
				next = resp.Rest.Start
			}
			return enough
		})
		more = bytes.Compare(next, req.Span.Start) > 0
		req.Span.Start = next
	}
}

// vouchedFor reports whether a node is live, by the directory or by the word of one that is.
func (r *Router) vouchedFor(node wire.NodeInfo) bool {
	return node.Live || len(r.directory.Relays(node.Node)) > 0
}

// lookUp fills the cache for key: from this node if it can, then from the index, and as a last resort from
// all. again says that an earlier try has failed, so only the replicas themselves are trusted.
func (r *Router) lookUp(ctx context.Context, key []byte, again bool) {
	req := wire.Request{Kind: wire.KindLookup, Admin: &wire.Admin{Keys: [][]byte{key}}}
	if r.local != nil && !again {
		resp, err := r.local.Call(ctx, &req)
		if err == nil && len(resp.Reports) > 0 {
			r.learn(resp.Reports)
			return
		}
	}
	if again {
		r.refresh(ctx)
	} else if r.askIndex(ctx, key, nil) {
		return
	}
	r.AskAll(ctx, req, func(resp wire.Response) bool { return r.learn(resp.Reports) })
}

// learn caches reports, and says whether one was a leader's.
func (r *Router) learn(reports []wire.Report) (led bool) {
	r.cache.learnAll(reports)
	for i := range reports {
		led = led || reports[i].Leader == reports[i].Store
	}
	return led
}

// Holders returns the descriptors of all the live replicas that hold any of keys.
func (r *Router) Holders(ctx context.Context, keys [][]byte) (descs []rangedesc.Descriptor) {
	r.AskAll(ctx, wire.Request{Kind: wire.KindLookup, Admin: &wire.Admin{Keys: keys}}, func(resp wire.Response) bool {
		for _, report := range resp.Reports {
			if report.Desc.Validate() == nil {
				descs = append(descs, report.Desc)
			}
		}
		return false
	})
	return descs
}

// Greet exchanges greetings with a node, which lets each vet the other.
func (r *Router) Greet(ctx context.Context, node wire.NodeInfo) error {
	_, err := r.caller.Greet(ctx, targetOf(node))
	return err
}

func errNoAnswer(ctx context.Context) error {
	return giveUp(cmp.Or(ctx.Err(), base.ErrUnavailable), errors.New("no node answers"), nil)
}

// Stores returns every store, with figures that the live ones give now.
func (r *Router) Stores(ctx context.Context) ([]cluster.Store, error) {
	if r.closed.Load() {
		return nil, r.errClosed()
	}
	r.refresh(ctx)
	fresh := map[rangedesc.NodeID]wire.NodeInfo{}
	refused := map[rangedesc.StoreID]wire.StoreInfo{} // Only the nodes that refused a store know why.
	r.AskAll(ctx, wire.Request{Kind: wire.KindDirectory}, func(resp wire.Response) bool {
		d := resp.Directory
		if d == nil || len(d.Nodes) == 0 {
			return false
		}
		r.directory.Learn(wire.Directory{Record: d.Record})
		fresh[d.Nodes[0].Node] = d.Nodes[0] // The sender comes first.
		for _, node := range d.Nodes {
			for _, info := range node.Stores {
				if info.Stale {
					refused[info.Store] = info
				}
			}
		}
		return false
	})
	if len(fresh) == 0 || ctx.Err() != nil {
		return nil, errNoAnswer(ctx)
	}
	stores := r.directory.Stores()
	for i := range stores {
		s := &stores[i]
		s.Live = false
		if host, answered := fresh[s.Node]; answered && r.vouchedFor(s.Host) {
			s.Refresh(host)
		} else if info, found := refused[s.Store]; found {
			s.Info = info
		}
	}
	return stores, nil
}
