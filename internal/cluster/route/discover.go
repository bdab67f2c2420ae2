package route

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

const (
	// followFor is how long a client's standing question about the members waits for news.
	followFor = 5 * time.Minute
	// pollEvery is how often it asks a node of protocol 1, which answers at once.
	pollEvery = 5 * time.Second
)

func anyoneAt(addrs []string) []transport.Target {
	targets := make([]transport.Target, len(addrs))
	for i, addr := range addrs {
		targets[i].Addr = addr
	}
	return targets
}

// refresh updates a client's directory. A node's is kept by heartbeats.
func (r *Router) refresh(ctx context.Context) {
	if r.local != nil {
		return
	}
	targets := anyoneAt(r.seeds)
	for _, node := range r.directory.Snapshot().Nodes {
		targets = append(targets, targetOf(node))
	}
	expected := map[rangedesc.NodeID]bool{}
	for _, s := range r.directory.Stores() {
		if !s.GivenUp() {
			expected[s.Node] = true
		}
	}
	// A node that has only just started, or is cut off, knows of no live peer. So
	// listen until the nodes that answered, or were vouched for, are most of them.
	live := map[rangedesc.NodeID]bool{}
	var infos []wire.NodeInfo
	enough := func() bool { return 2*len(live) > len(expected) }
	take := func(d *wire.Directory) bool {
		for _, node := range d.Nodes {
			if node.Live {
				live[node.Node] = true
				infos = append(infos, node)
			}
		}
		return enough()
	}
	// Each answer lists the whole cluster, so in a large one a few nodes get the first chance.
	const many, few = 16, 3
	if len(targets) > many {
		rand.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
		brief, cancel := context.WithTimeout(ctx, indexPatience)
		_ = r.fetchDirectory(brief, targets[:few], take) // With no answer, all are asked.
		cancel()
	}
	if !enough() {
		_ = r.fetchDirectory(ctx, targets, take) // With no answer, the old directory stands.
	}
	r.directory.Learn(wire.Directory{Nodes: infos})
	if len(infos) == 0 {
		r.Search(ctx)
	}
}

// Search asks whoever is now at the addresses of the other nodes. If those nodes have all been
// replaced, some member may have taken over an address.
func (r *Router) Search(ctx context.Context) {
	var addrs []string
	for _, node := range r.directory.Snapshot().Nodes {
		if node.Node != r.self && !slices.Contains(addrs, node.Addr) {
			addrs = append(addrs, node.Addr)
		}
	}
	_ = r.fetchDirectory(ctx, anyoneAt(addrs), func(*wire.Directory) bool { return true }) // Its callers try again.
}

// fetchDirectory learns the directory of each target that answers, until enough says so.
func (r *Router) fetchDirectory(ctx context.Context, targets []transport.Target, enough func(*wire.Directory) bool) error {
	return gather(ctx, len(targets), func(ctx context.Context, i int) (wire.Response, error) {
		return r.askDirectory(ctx, targets[i])
	}, func(resp wire.Response) bool {
		if resp.Directory == nil {
			return false
		}
		r.directory.Learn(*resp.Directory)
		return enough(resp.Directory)
	})
}

func (r *Router) askDirectory(ctx context.Context, target transport.Target) (wire.Response, error) {
	hello, err := r.caller.Greet(ctx, target)
	if err != nil {
		return wire.Response{}, err
	}
	// A seed may have been greeted before the client knew which cluster it is of.
	if hello.Cluster != r.directory.Hello().Cluster {
		return wire.Response{}, errs.Errorf("%w: %s is of another cluster", base.ErrRefused, target.Addr)
	}
	return r.caller.Call(ctx, target, &wire.Request{Kind: wire.KindDirectory})
}

// AskSeeds learns the directory of each seed that answers. It returns the error of each seed,
// which is nil for those.
func (r *Router) AskSeeds(ctx context.Context) []error {
	targets := anyoneAt(r.seeds)
	failures := make([]error, len(targets))
	_ = gather(ctx, len(targets), func(ctx context.Context, i int) (resp wire.Response, _ error) {
		resp, failures[i] = r.askDirectory(ctx, targets[i])
		return resp, nil
	}, func(resp wire.Response) bool {
		if resp.Directory != nil {
			r.directory.Learn(*resp.Directory)
		}
		return false
	})
	return failures
}

// followMembers keeps a client told of nodes that join or move, until ctx ends. So one that is
// idle while all the nodes that it knew are replaced still finds the cluster.
func (r *Router) followMembers(ctx context.Context) {
	backoff := retry.Options{InitialBackoff: 20 * time.Millisecond, MaxBackoff: pollEvery}
	var digest uint64
	for failures := 0; ctx.Err() == nil; {
		next, err := r.awaitMembers(ctx, digest)
		var pause time.Duration
		switch {
		case err != nil:
			failures++
			r.refresh(ctx)
			pause = backoff.Backoff(failures)
		case next == 0:
			pause = pollEvery
		default:
			digest, failures = next, 0
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// awaitMembers asks some node to answer once its directory no longer has this digest, and
// learns the members from the answer.
func (r *Router) awaitMembers(ctx context.Context, digest uint64) (next uint64, err error) {
	nodes := slices.DeleteFunc(r.directory.Snapshot().Nodes, func(node wire.NodeInfo) bool { return !node.Live })
	if len(nodes) == 0 {
		return 0, base.ErrUnreachable
	}
	ctx, cancel := context.WithTimeout(ctx, followFor)
	defer cancel()
	req := &wire.Request{Kind: wire.KindDirectory, Admin: &wire.Admin{Digest: digest}}
	resp, err := r.callNode(ctx, nodes[rand.IntN(len(nodes))].Node, req)
	if err != nil || resp.Directory == nil {
		return 0, err
	}
	// That node may be cut off, so its word on who is not live is left alone.
	news := wire.Directory{Record: resp.Directory.Record}
	for _, node := range resp.Directory.Nodes {
		if known, _ := r.directory.Node(node.Node); node.Incarnation > known.Incarnation {
			node.Live = true
			news.Nodes = append(news.Nodes, node)
		}
	}
	r.directory.Learn(news)
	return resp.Digest, nil
}
