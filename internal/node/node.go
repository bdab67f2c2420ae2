// Package node wires the parts of a node together, with the network and the
// file system passed in.
package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/node/admin"
	"github.com/rangekit/rangekit/internal/node/export"
	"github.com/rangekit/rangekit/internal/node/feed"
	"github.com/rangekit/rangekit/internal/node/heat"
	"github.com/rangekit/rangekit/internal/node/lead"
	"github.com/rangekit/rangekit/internal/node/metrics"
	"github.com/rangekit/rangekit/internal/node/near"
	"github.com/rangekit/rangekit/internal/node/publish"
	"github.com/rangekit/rangekit/internal/node/ready"
	"github.com/rangekit/rangekit/internal/node/upkeep"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Node is a running node.
type Node struct {
	Router *route.Router
	Stores []*store.Store

	log         *slog.Logger
	self        wire.NodeInfo // The part of the node's report that is fixed. Info adds the rest.
	last        wire.NodeInfo // What it said of itself when it last ran, if it has.
	version     string        // Of the build.
	vetted      chan struct{} // Closed when the stores may take part in their groups.
	volumes     []volume
	roll        roll
	certificate certificate
	monitor     *cluster.Monitor
	links       *transport.Links
	server      *transport.Server
	operator    *admin.Operator
	upkeep      *upkeep.Upkeep
	publisher   *publish.Publisher
	heat        *heat.History
	prober      *ready.Prober
	near        *near.Reads
	feed        *feed.Feed
	lead        *lead.Runner
	exports     export.Views
	socket      atomic.Pointer[transport.Socket] // The host's, once Open has no more use for it.
	meter       *metrics.Metrics                 // Nil without a Registerer.
	unregister  func()                           // Removes the node's metrics from the host's registry.

	ctx     context.Context // Ends when the node stops.
	stop    context.CancelFunc
	leaving context.Context // Ends when it starts to close.
	leave   context.CancelFunc
	tasks   base.Tasks
	// The node is directed, which pauses balancing, while callers place its ranges by hand.
	// directing counts their operations under way. After the last, it stays directed
	// until directedUntil, in Unix nanoseconds.
	directing, directedUntil atomic.Int64

	close func() error // Runs shutDown once.
}

// Open starts a node.
func Open(ctx context.Context, c Config) (_ *Node, err error) {
	if c.Listener != nil {
		c.socket = transport.Share(c.Listener)
		defer func() {
			if err != nil {
				c.socket.Close()
			}
		}()
	}
	c, err = c.clean()
	if err != nil {
		return nil, err
	}
	env, err := envOf(ctx, c.TLS, c.Insecure)
	if err != nil {
		return nil, err
	}
	if env.WrapMachine != nil {
		c.Machine = env.WrapMachine(c.Machine)
	}
	n, fresh, err := openSound(ctx, &c, env)
	if err == nil && len(fresh) > 0 {
		// A new disk gets its ID through the node, which may be all there is of the
		// cluster. The node then starts again with it.
		err = errs.Join(enrol(ctx, n.Router, fresh), n.Close())
		if err != nil {
			return nil, errors.Wrap(err, "adding a store")
		}
		n, _, err = openSound(ctx, &c, env)
	}
	if err != nil {
		return nil, err
	}
	n.socket.Store(c.socket)
	if n.ctx.Err() != nil { // It has already closed by itself.
		c.socket.Close()
	}
	n.prober = ready.New(n.Router, n.Stores)
	n.announceFaults(c)
	if env.Opened != nil {
		env.Opened(n)
	}
	n.lead.Start()
	return n, nil
}

// open starts a node on the directories that are stores, or that become stores by
// joining. It returns any others.
func open(ctx context.Context, c Config, env Env) (_ *Node, fresh []*volume, err error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	listener, err := c.listen(ctx, env.Network)
	if err != nil {
		return nil, nil, errors.Wrap(err, "listening")
	}
	n := &Node{log: c.Logger, version: base.Version(), unregister: func() {}, vetted: make(chan struct{})}
	n.self = wire.NodeInfo{Locality: c.Locality, Live: true, Protocol: wire.NewestProtocol, MachineVersion: int64(c.MachineVersion)}
	n.self.SnapshotRate = c.SnapshotRate
	n.certificate.config = c.TLS
	n.certificate.look()
	n.self.Addr, err = c.advertised(listener.Addr())
	if err == nil {
		err = transport.CheckNodeTLS(c.TLS, n.self.Addr)
	}
	if err == nil {
		n.volumes, err = openVolumes(c, env)
	}
	if joined, fresh := partition(n.volumes); err == nil && len(joined) == 0 {
		err = join(ctx, c, env, n.self.Addr, fresh)
	}
	joined, fresh := partition(n.volumes)
	if err == nil {
		err = n.assemble(c, env, joined)
	}
	if err != nil {
		listener.Close()
		return nil, nil, errs.Join(err, closeVolumes(n.volumes))
	}
	n.start(listener)
	if err := n.enter(ctx); err != nil {
		return nil, nil, errs.Join(err, n.Abort())
	}
	return n, fresh, nil
}

func join(ctx context.Context, c Config, env Env, self string, fresh []*volume) error {
	seeds := slices.DeleteFunc(slices.Clone(c.Join), func(addr string) bool { return addr == self })
	if len(seeds) == 0 {
		problem := fmt.Sprintf("names only this node, and %v: call Init once to make a new cluster, or name another member", base.ErrNoCluster)
		return errs.Mark(&base.OptionError{Option: "Options.Join", Problem: problem}, base.ErrNoCluster)
	}
	router, err := route.Dial(ctx, env.Network, seeds, c.MachineName)
	if err != nil {
		return errors.Wrap(err, "joining")
	}
	defer router.Close()
	if err := vetCluster(ctx, router); err != nil {
		return errors.Wrap(err, "joining")
	}
	return errors.Wrap(enrol(ctx, router, fresh), "joining")
}

// assemble builds the parts. If it fails, none has started.
func (n *Node) assemble(c Config, env Env, volumes []*volume) (err error) {
	hello := wire.Hello{Cluster: volumes[0].ident.Cluster, From: volumes[0].ident.Node, Machine: c.MachineName, Token: uint64(replica.NewOpID())}
	for _, v := range volumes {
		hello.Stores = append(hello.Stores, v.ident.Store)
	}
	directory := cluster.NewDirectory(hello)
	var seen []wire.Sighting
	for _, v := range volumes {
		stored, sightings, err := v.loadDirectory(c.MachineName)
		if err != nil {
			return errs.Wrapf(err, "opening %q", v.Dir)
		}
		directory.Learn(stored)
		for _, info := range stored.Nodes {
			if info.Node == hello.From && info.Incarnation > n.last.Incarnation {
				n.last = info
			}
		}
		seen = append(seen, sightings...)
	}
	n.self.Incarnation, err = nextIncarnation(volumes)
	if err != nil {
		return err
	}
	n.self.Node = hello.From
	n.log = n.log.With("node", hello.From)
	n.monitor = cluster.NewMonitor(directory, n, seen, n.log)
	n.links = transport.NewLinks(env.Network, n.monitor, n)
	n.Router = route.New(env.Network, n.monitor, directory, c.Join, handler{n})
	n.Router.Locality = c.Locality
	if c.Registerer != nil {
		n.meter = metrics.New(hello.Cluster, hello.From, n.census)
		n.Router.OnRequest = n.meter.Client.Observe
		c.Events = n.meter.Observe(c.Events)
	}
	n.operator = &admin.Operator{Router: n.Router, SplitKey: c.SplitKey, Events: c.Events, OnStep: env.OnStep, Logger: n.log}
	n.upkeep = upkeep.New(n.Router, n.operator, c.Manual, n.log)
	n.publisher = publish.New(n.Router)
	n.heat = heat.New(heatSource{n})
	n.near, n.feed, n.lead = near.New(n.Router), feed.New(), lead.New(c.Lead, n.log)
	env.Tuning.SnapshotRate = cmp.Or(c.SnapshotRate, env.Tuning.SnapshotRate)
	var maxRangeBytes func() int64
	if !c.Manual {
		maxRangeBytes = func() int64 { return cluster.Effective(directory.Record().Policy).MaxRangeBytes }
	}
	for _, v := range volumes {
		var onSync engine.SyncObservers
		if n.meter != nil {
			onSync = n.meter.Syncs(v.ident.Store)
		}
		s, err := store.Open(store.Config{
			Disk: v.Disk, Ident: v.ident, Machine: c.Machine, Peers: n.links.Sender(), Liveness: directory,
			Watcher: watcher{n.upkeep, n.publisher}, Observer: observer{n.feed, n.lead}, Events: c.Events, Logger: n.log, Tuning: env.Tuning,
			Token: hello.Token, Vetted: n.vetted, SlowestClock: n.monitor.SlowestClock, Nearness: directory.Nearness, OnSync: onSync,
			Protocol:      func() uint32 { return directory.Record().Protocol },
			MaxRangeBytes: maxRangeBytes,
			DeadAfter:     func() time.Duration { return cluster.Effective(directory.Record().Policy).DeadAfter },
		})
		if err != nil {
			return v.fault(err)
		}
		n.Stores = append(n.Stores, s)
	}
	n.callRoll(c)
	if c.Registerer != nil {
		if err := c.Registerer.Register(n.meter); err != nil {
			return errors.Wrap(err, "registering the node's metrics")
		}
		n.unregister = func() { c.Registerer.Unregister(n.meter) }
	}
	return nil
}

func (n *Node) start(listener transport.Listener) {
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.leaving, n.leave = context.WithCancel(n.ctx)
	n.close = sync.OnceValue(n.shutDown)
	n.monitor.Report(n.Info())
	for _, s := range n.Stores {
		s.Start()
	}
	n.tasks.Go(func() { n.certificate.follow(n.ctx, n.log) })
	n.tasks.Go(func() { n.feed.Run(n.ctx) })
	n.tasks.Go(func() { n.heat.Run(n.ctx) })
	n.server = transport.Serve(listener, n.monitor, handler{n}, n.log)
}

// Dial returns the router of a client.
func Dial(ctx context.Context, addrs []string, locality string, config *tls.Config, insecure bool) (*route.Router, error) {
	addrs, err := cleanAddrs("DialOptions.Addrs", addrs)
	if err != nil {
		return nil, err
	}
	if len(addrs) == 0 {
		return nil, badOption("DialOptions.Addrs", "needs the address of at least one node")
	}
	locality, err = placement.ParseLocality(locality)
	if err != nil {
		return nil, badOption("DialOptions.Locality", "is malformed: %v", err)
	}
	env, err := envOf(ctx, config, insecure)
	if err != nil {
		return nil, err
	}
	router, err := route.Dial(ctx, env.Network, addrs, "")
	if err == nil {
		router.Locality = locality
	}
	return router, err
}

// Addr returns where peers reach the node.
func (n *Node) Addr() string { return n.self.Addr }

// Info implements cluster.Host.
func (n *Node) Info() wire.NodeInfo {
	info := n.self
	info.Closing, info.Directed = n.leaving.Err() != nil, n.directed()
	info.Stores = n.storeInfos()
	info.Misses = n.monitor.Misses()
	n.certificate.describe(&info)
	return info
}

// storeInfos describes the node's stores, with those that did not open.
func (n *Node) storeInfos() (infos []wire.StoreInfo) {
	for _, s := range n.Stores {
		infos = append(infos, s.Info())
	}
	return append(infos, n.roll.failed...)
}

// PeerChanged implements cluster.Host.
func (n *Node) PeerChanged(node rangedesc.NodeID) {
	for _, s := range n.Stores {
		s.PeerChanged(node)
	}
}

// Persist implements cluster.Host. It does not wait for the disks, so that
// one that has stalled does not hold up heartbeats.
func (n *Node) Persist(d wire.Directory) {
	if !n.isVetted() {
		return // A twin that is refused must keep the original's address, for its next try.
	}
	for _, s := range n.Stores {
		s.Save(keys.Directory, wire.Encode(&d))
	}
}

// Remember implements cluster.Host, and does not wait either.
func (n *Node) Remember(seen []wire.Sighting) {
	for _, s := range n.Stores {
		s.Save(keys.Sightings, wire.Encode(&wire.Sightings{All: seen}))
	}
}
