package route

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/net/transport"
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
	var mu sync.Mutex
	var asks sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		asks.Go(func() {
			resp, err := ask(ctx, i)
			mu.Lock()
			defer mu.Unlock()
			if errs[i] = err; err == nil && take(resp) {
				cancel()
			}
		})
	}
	asks.Wait()
	return errors.Join(errs...)
}

// askAll sends req to every node that is thought to be live. A node that does
// not answer only leaves a gap in what the caller learns.
func (r *Router) askAll(ctx context.Context, req wire.Request, take func(wire.Response) (enough bool)) {
	var nodes []rangedesc.NodeID
	for _, node := range r.directory.Snapshot().Nodes {
		if node.Live {
			nodes = append(nodes, node.Node)
		}
	}
	_ = gather(ctx, len(nodes), func(ctx context.Context, i int) (wire.Response, error) {
		return r.callNode(ctx, nodes[i], new(req))
	}, take)
}

// lookUp fills the cache for key: from this node if it can, or else from all.
func (r *Router) lookUp(ctx context.Context, key []byte, again bool) {
	req := wire.Request{Kind: wire.KindLookup, Admin: &wire.Admin{Keys: [][]byte{key}}}
	if r.local != nil && !again {
		if resp, err := r.local.Call(ctx, &req); err == nil && len(resp.Reports) > 0 {
			r.learn(resp.Reports)
			return
		}
	}
	if again {
		r.refresh(ctx)
	}
	r.askAll(ctx, req, func(resp wire.Response) bool { return r.learn(resp.Reports) })
}

// learn caches reports, and says whether one was a leader's.
func (r *Router) learn(reports []wire.Report) (led bool) {
	for i := range reports {
		r.cache.learn(reports[i].Desc, reports[i].Leader)
		led = led || reports[i].Leader == reports[i].Store
	}
	return led
}

// Holders returns the descriptors of all the live replicas that hold any of keys.
func (r *Router) Holders(ctx context.Context, keys [][]byte) (descs []rangedesc.Descriptor) {
	r.askAll(ctx, wire.Request{Kind: wire.KindLookup, Admin: &wire.Admin{Keys: keys}}, func(resp wire.Response) bool {
		for _, report := range resp.Reports {
			if report.Desc.Validate() == nil {
				descs = append(descs, report.Desc)
			}
		}
		return false
	})
	return descs
}

// refresh updates a client's directory. A node's is kept by heartbeats.
func (r *Router) refresh(ctx context.Context) {
	if r.local != nil {
		return
	}
	var targets []transport.Target
	for _, node := range r.directory.Snapshot().Nodes {
		targets = append(targets, transport.Target{Node: node.Node, Addr: node.Addr})
	}
	for _, addr := range r.seeds {
		targets = append(targets, transport.Target{Addr: addr})
	}
	// A node that has only just started, or is cut off, knows of no live peer. So
	// listen until the nodes that answered, or were vouched for, are most of them.
	live, total := map[rangedesc.NodeID]bool{}, len(targets)-len(r.seeds)
	var infos []wire.NodeInfo
	_ = r.fetchDirectory(ctx, targets, func(d *wire.Directory) bool { // With no answer, the old one stands.
		for _, node := range d.Nodes {
			if node.Live {
				live[node.Node], infos = true, append(infos, node)
			}
		}
		return 2*len(live) > total
	})
	r.directory.Learn(wire.Directory{Nodes: infos})
}

func (r *Router) fetchDirectory(ctx context.Context, targets []transport.Target, enough func(*wire.Directory) bool) error {
	return gather(ctx, len(targets), func(ctx context.Context, i int) (wire.Response, error) {
		return r.caller.Call(ctx, targets[i], &wire.Request{Kind: wire.KindDirectory})
	}, func(resp wire.Response) bool {
		if resp.Directory == nil {
			return false
		}
		r.directory.Learn(*resp.Directory)
		return enough(resp.Directory)
	})
}

// AskSeeds learns the directory of each seed that answers, and reports whether
// any did. It returns the errors of the others.
func (r *Router) AskSeeds(ctx context.Context) (answered bool, err error) {
	targets := make([]transport.Target, len(r.seeds))
	for i, addr := range r.seeds {
		targets[i].Addr = addr
	}
	err = r.fetchDirectory(ctx, targets, func(*wire.Directory) bool {
		answered = true
		return false
	})
	return answered, err
}

// Greet exchanges greetings with a node, which lets each vet the other.
func (r *Router) Greet(ctx context.Context, node wire.NodeInfo) error {
	_, err := r.caller.Greet(ctx, transport.Target{Node: node.Node, Addr: node.Addr})
	return err
}

// Dial returns a client of the cluster that the seeds are in. It waits for one
// of them until ctx ends, or for RequestTimeout, but not for one that refuses.
// A node that is joining gives the name of its machine.
func Dial(ctx context.Context, net transport.Network, seeds []string, machine string) (*Router, error) {
	ctx, cancel := bound(ctx)
	defer cancel()
	directory := cluster.NewDirectory(wire.Hello{Machine: machine})
	r := New(net, directory, directory, seeds, nil)
	for try := 1; ; try++ {
		err := r.introduce(ctx)
		if err == nil {
			return r, nil
		}
		if !errors.Is(err, base.ErrRefused) {
			why := pause(ctx, try)
			if why == nil {
				continue
			}
			err = giveUp(why, err, nil)
		}
		r.Close()
		return nil, err
	}
}

// introduce greets the seeds, which must agree on the cluster, and learns it.
func (r *Router) introduce(ctx context.Context) error {
	const stragglers = 250 * time.Millisecond
	greeting, cancel := context.WithCancel(ctx)
	defer cancel()
	var reached []transport.Target
	var mu sync.Mutex
	err := gather(greeting, len(r.seeds), func(ctx context.Context, i int) (wire.Response, error) {
		hello, err := r.caller.Greet(ctx, transport.Target{Addr: r.seeds[i]})
		if err != nil {
			return wire.Response{}, err
		}
		if r.directory.Join(hello.Cluster); r.directory.Hello().Cluster != hello.Cluster {
			return wire.Response{}, errors.Newf("%w: %s is of another cluster than the other addresses", base.ErrRefused, r.seeds[i])
		}
		mu.Lock()
		defer mu.Unlock()
		if reached = append(reached, transport.Target{Addr: r.seeds[i]}); len(reached) == 1 {
			time.AfterFunc(stragglers, cancel)
		}
		return wire.Response{}, nil
	}, func(wire.Response) bool { return false })
	if len(reached) == 0 || errors.Is(err, base.ErrRefused) {
		return err
	}
	return r.fetchDirectory(ctx, reached[:1], func(*wire.Directory) bool { return true })
}

// Stores returns every store, with figures that the live ones give now.
func (r *Router) Stores(ctx context.Context) ([]cluster.Store, error) {
	if r.closed.Load() {
		return nil, r.errClosed()
	}
	r.refresh(ctx)
	fresh := map[rangedesc.NodeID]wire.NodeInfo{}
	refused := map[rangedesc.StoreID]wire.StoreInfo{} // Only the nodes that refused a store know why.
	r.askAll(ctx, wire.Request{Kind: wire.KindDirectory}, func(resp wire.Response) bool {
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
		return nil, giveUp(cmp.Or(ctx.Err(), base.ErrUnavailable), errors.New("no node answers"), nil)
	}
	stores := r.directory.Stores()
	for i := range stores {
		s := &stores[i]
		s.Live = false
		if host, answered := fresh[s.Node]; answered {
			s.Refresh(host)
		} else if info, found := refused[s.Store]; found {
			s.Info = info
		}
	}
	return stores, nil
}
