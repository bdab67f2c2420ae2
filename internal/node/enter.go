package node

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// meetTimeout bounds each of a starting node's waits for its peers.
const meetTimeout = 2 * time.Second

// enter takes a node that is listening into its cluster, so that it can be used as
// soon as Open returns. Peers that are down do not fail it.
func (n *Node) enter(parent context.Context) error {
	if err := n.vet(parent); err != nil {
		return err
	}
	if err := parent.Err(); err != nil {
		return err
	}
	close(n.vetted)
	n.tasks.Go(func() { n.monitor.Run(n.ctx, n.links) })
	n.upkeep.Start(n.Stores)
	n.tasks.Go(func() { n.publisher.Run(n.ctx, func() []*store.Range { return n.overlapping(rangedesc.Span{}) }) })

	ctx, cancel := context.WithTimeout(parent, meetTimeout)
	defer cancel()
	if err := n.monitor.Meet(ctx); err != nil {
		return err
	}
	n.tryUpgrade(ctx) // The last node to be upgraded then finds the cluster upgraded too.
	n.tasks.Go(n.upgrade)
	n.tasks.Go(n.seekPeers)
	n.tasks.Go(n.stopRetired)
	return cmp.Or(n.disowned(), parent.Err())
}

// vet greets every peer that the node can find, before any of its stores votes or
// serves. A peer that knows a store to be stale says so in its greeting.
func (n *Node) vet(parent context.Context) error {
	g := newGreeter(parent, n.Router)
	g.greetNew()
	var twinErr error
	g.asks.Go(func() { twinErr = n.greetLastAddress(parent) })
	ctx, cancel := context.WithTimeout(parent, meetTimeout)
	defer cancel()
	seedErrs := n.Router.AskSeeds(ctx)
	g.greetNew() // Those that have joined or moved since the node last ran.
	failures := g.wait()
	for _, f := range failures {
		n.monitor.HeedRetirement(f.err)
	}
	for _, err := range seedErrs {
		n.monitor.HeedRetirement(err)
	}

	if err := cmp.Or(n.disowned(), twinErr); err != nil {
		return err
	}
	for _, f := range failures {
		if !errors.Is(f.err, base.ErrStaleStore) { // That peer will take the node's other stores.
			n.monitor.Lost(f.node, f.err) // So that Meet does not wait for it again.
		}
	}
	record := n.monitor.Record()
	if err := checkRecord(record, n.monitor.Hello().Machine); err != nil {
		return err
	}
	if record.Machine == "" { // Otherwise the peer is the one that is wrong.
		if err := wrongMachine(failures); err != nil {
			return err
		}
	}
	for _, err := range seedErrs {
		if errors.IsAny(err, base.ErrTwin, base.ErrBarred) {
			return errors.Wrap(err, "a peer that it was told to join")
		}
		if errors.Is(err, base.ErrRefused) { // One bad seed says nothing against this node.
			n.log.Warn("a peer that it was told to join is of no use", errs.Attr(err))
		}
	}
	// A seed's refusal stands only if every other member refuses the node too. If there is no
	// other, Init was most likely called on a node that should have joined.
	rejection := slices.IndexFunc(seedErrs, rejectsNode)
	accepted := len(failures) < len(g.errors)
	if rejection >= 0 && !accepted && !slices.ContainsFunc(failures, func(f failure) bool { return !rejectsNode(f.err) }) {
		return errors.Wrap(seedErrs[rejection], "a peer that it was told to join")
	}
	return nil
}

// rejectsNode reports whether err is a refusal that the node may have brought on itself. A peer
// that refuses only some of its stores has had them disowned.
func rejectsNode(err error) bool {
	return errors.Is(err, base.ErrRefused) && !errors.IsAny(err, base.ErrStaleStore, base.ErrWrongMachine, base.ErrExpired)
}

// greetLastAddress fails if the node still answers where it last ran. In a cluster
// of one node, no peer is there to tell a twin that it is one.
func (n *Node) greetLastAddress(ctx context.Context) error {
	if n.last.Addr == "" || n.last.Addr == n.self.Addr {
		return nil
	}
	err := n.Router.Greet(ctx, n.last)
	if !errors.Is(err, base.ErrTwin) {
		return nil // The address may be free by now, or anyone's.
	}
	return err
}

// vetCluster checks that a node that is about to join has the cluster's machine.
// While the cluster is being upgraded, only some of its nodes know that.
func vetCluster(ctx context.Context, router *route.Router) error {
	directory := router.Directory()
	if record := directory.Record(); record.Machine != "" {
		return checkRecord(record, directory.Hello().Machine)
	}
	g := newGreeter(ctx, router)
	g.greetNew()
	return wrongMachine(g.wait())
}

func wrongMachine(failures []failure) error {
	for _, f := range failures {
		if errors.Is(f.err, base.ErrWrongMachine) {
			return f.err
		}
	}
	return nil
}

// greeter greets the nodes of a directory at once, each at most once for an address.
type greeter struct {
	ctx    context.Context
	router *route.Router
	asks   sync.WaitGroup

	mu     sync.Mutex
	addrs  map[rangedesc.NodeID]string // The address at which each node was last greeted. Guarded by mu.
	errors map[rangedesc.NodeID]error  // The outcome of the greeting at that address. Guarded by mu.
}

// failure is a node that could not be greeted.
type failure struct {
	node rangedesc.NodeID
	err  error
}

func newGreeter(ctx context.Context, router *route.Router) *greeter {
	return &greeter{ctx: ctx, router: router, addrs: map[rangedesc.NodeID]string{}, errors: map[rangedesc.NodeID]error{}}
}

// greetNew starts to greet the nodes that have not been greeted at their addresses.
// Each greeting ends within the time that a dial has.
func (g *greeter) greetNew() {
	directory := g.router.Directory()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, node := range directory.Snapshot().Nodes {
		if node.Node != directory.Hello().From && g.addrs[node.Node] != node.Addr {
			g.addrs[node.Node] = node.Addr
			g.asks.Go(func() { g.greet(node) })
		}
	}
}

func (g *greeter) greet(node wire.NodeInfo) {
	err := g.router.Greet(g.ctx, node)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.addrs[node.Node] == node.Addr {
		g.errors[node.Node] = err
	}
}

func (g *greeter) wait() (failures []failure) {
	g.asks.Wait()
	for node, err := range g.errors {
		if err != nil {
			failures = append(failures, failure{node, err})
		}
	}
	return failures
}

// seekPeers asks the seeds for as long as some node is not live, since its
// address may have changed while this node's did. If none is, it tries the other addresses too.
func (n *Node) seekPeers() {
	for n.ctx.Err() == nil {
		changed := n.monitor.Changed.Next()
		if len(n.monitor.Misses()) > 0 {
			select {
			case <-time.After(cluster.LiveFor):
				_ = n.Router.AskSeeds(n.ctx) // Those that fail are asked again.
				if nodes := n.monitor.Snapshot().Nodes; len(n.monitor.Misses()) == len(nodes)-1 {
					n.Router.Search(n.ctx)
				}
			case <-n.ctx.Done():
			}
			continue
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
		}
	}
}
