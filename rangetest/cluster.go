// Package rangetest runs a whole cluster of the production code in memory and in
// virtual time, with your own state machine, and lets a test break it.
//
// [Run] starts the cluster inside a [testing/synctest] bubble. There time.Sleep
// costs nothing, so an election or an hour's outage takes milliseconds. When the
// test ends, Run mends every fault, waits for the cluster to come to rest, and
// fails the test unless all replicas of each range are identical and nothing was
// left behind. That is how it catches a machine that is not deterministic.
//
// Faults name a store, and those of the network or the power hit its whole node.
// Stores are numbered from 1 in the order in which they join.
package rangetest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/rangedesc"
)

// Options describe a cluster. Only Machine is required.
type Options struct {
	// These are as in rangekit.Options, and shared by all nodes. SetMachine gives one
	// node another machine and version.
	Machine        rangekit.StateMachine
	MachineName    string
	MachineVersion int
	SplitKey       func(key []byte) []byte
	Lead           func(ctx context.Context, l rangekit.Leadership)
	Manual         bool
	SnapshotRate   int64
	Logger         *slog.Logger
	Events         rangekit.Events

	Nodes         int      // Default 3.
	StoresPerNode int      // Default 1.
	Localities    []string // Of the first nodes.
	// Voters is where the first range starts, led by the first. It defaults to one
	// store on each of the first three nodes.
	Voters []rangedesc.StoreID
	// Seed fixes the random faults. It cannot fix the order in which goroutines
	// run, so a failure may need a few runs to come back.
	Seed uint64
	// Large has a little data act like a lot: every snapshot that is not empty is
	// streamed, all but the smallest flushes of applied writes are ingested,
	// logs are truncated as soon as they may be, and sleeping replicas soon drop their Raft state.
	Large bool
}

// Cluster is a cluster in memory. Its methods are safe for concurrent use. One
// that cannot do as asked fails the test.
type Cluster struct {
	t       testing.TB
	options Options
	net     *memnet.Net

	mu        sync.Mutex
	rand      *rand.Rand
	hosts     []*host
	named     int
	client    *rangekit.Client
	dialled   []*rangekit.Client // That one, and any from Dial.
	pauses    []*pause
	faults    []func() // What Heal must call.
	unchecked bool
}

// Run runs test on a new cluster, and then checks the cluster as [Cluster.Check] does.
func Run(t *testing.T, o Options, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		o.Nodes, o.StoresPerNode = cmp.Or(o.Nodes, 3), cmp.Or(o.StoresPerNode, 1)
		c := &Cluster{t: t, options: o, net: memnet.New(o.Seed), rand: rand.New(rand.NewPCG(o.Seed, 1))}
		defer c.close()
		c.start(t.Context())
		test(t, c)
		if !t.Failed() && !c.unchecked {
			if err := c.Check(); err != nil {
				t.Error(err)
			}
		}
	})
}

func (c *Cluster) start(ctx context.Context) {
	o := c.options
	var firsts []rangedesc.StoreID
	for i := range o.Nodes {
		locality := ""
		if i < len(o.Localities) {
			locality = o.Localities[i]
		}
		firsts = append(firsts, c.AddNode(locality)[0])
	}
	c.client = c.dial(clientHost, "")
	if o.Voters == nil {
		o.Voters = firsts[:min(len(firsts), 3)]
	}
	c.must("placing the first range", c.client.Relocate(ctx, nil, rangedesc.Placement{Voters: o.Voters}))
	time.Sleep(time.Millisecond) // Until the followers hear that it has ended, they still need the first store.
}

func (c *Cluster) close() {
	c.Heal()
	for _, client := range c.dialled {
		c.must("closing a client", client.Close())
	}
	for _, h := range c.all() {
		h.crash()
	}
}

func (c *Cluster) must(doing string, err error) {
	if err != nil {
		c.t.Helper()
		c.t.Fatalf("rangetest: %s: %v", doing, err)
	}
}

// Client returns a dialled client. Only CutClient cuts it off from any node.
func (c *Cluster) Client() *rangekit.Client { return c.client }

// Dial returns another dialled client, in a locality. Run closes it.
func (c *Cluster) Dial(locality string) *rangekit.Client {
	c.t.Helper()
	return c.dial(clientHost+" in "+region(locality), locality)
}

func (c *Cluster) dial(name, locality string) *rangekit.Client {
	c.t.Helper()
	c.net.SetRegion(name, region(locality))
	ctx := node.WithEnv(context.Background(), node.Env{Network: c.net.Host(name)})
	client, err := rangekit.Dial(ctx, rangekit.DialOptions{Addrs: c.addrs(), Locality: locality})
	c.must("dialling", err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dialled = append(c.dialled, client)
	return client
}

// Node returns the node that has a store, as it was last started.
func (c *Cluster) Node(store rangedesc.StoreID) *rangekit.Node {
	return c.host(store).life.Load().public
}

// Stores returns the stores that have not been destroyed, in order.
func (c *Cluster) Stores() (stores []rangedesc.StoreID) {
	for _, h := range c.all() {
		stores = append(stores, h.stores...)
	}
	slices.Sort(stores)
	return stores
}

// AddNode starts a node with empty disks, and returns its stores.
func (c *Cluster) AddNode(locality string) []rangedesc.StoreID {
	c.t.Helper()
	return c.add("", locality)
}

// add starts a new node, at a new address unless it is given a host's name.
func (c *Cluster) add(name, locality string) []rangedesc.StoreID {
	c.mu.Lock()
	c.named++
	h, first := newHost(c, cmp.Or(name, fmt.Sprintf("host%d", c.named)), locality), c.named == 1
	c.mu.Unlock()
	c.net.SetRegion(h.name, region(locality))
	c.must("adding a node", h.start(first))
	h.stores = h.life.Load().public.StoreIDs()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts = append(c.hosts, h)
	return slices.Clone(h.stores)
}

// Stop closes a node in good order, if it is running.
func (c *Cluster) Stop(store rangedesc.StoreID) {
	c.t.Helper()
	c.must("closing a node", c.host(store).stop())
}

// Crash cuts a node's power, if it is running. Its peers are not told, and it
// loses some or all of what it had not synced.
func (c *Cluster) Crash(store rangedesc.StoreID) { c.host(store).crash() }

// Start starts a node again, if it is not running, with its disks mended.
func (c *Cluster) Start(store rangedesc.StoreID) {
	c.t.Helper()
	c.must("starting a node", c.TryStart(store))
}

// TryStart is Start for a node that may be refused. It returns the error of Open.
func (c *Cluster) TryStart(store rangedesc.StoreID) error { return c.host(store).start(false) }

// SetMachine has a node run this machine and version from its next start on, as
// after an upgrade of its program. If the type differs, set Options.MachineName.
func (c *Cluster) SetMachine(store rangedesc.StoreID, machine rangekit.StateMachine, version int) {
	h := c.host(store)
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	h.machine, h.version = machine, version
}

// Running reports whether a node is running.
func (c *Cluster) Running(store rangedesc.StoreID) bool { return c.host(store).running() != nil }

// Destroy crashes a node for good.
func (c *Cluster) Destroy(store rangedesc.StoreID) {
	h := c.host(store)
	h.crash()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts = slices.DeleteFunc(c.hosts, func(o *host) bool { return o == h })
}

// Wipe destroys a node and starts one with empty disks at its address. It
// returns the new stores.
func (c *Cluster) Wipe(store rangedesc.StoreID) []rangedesc.StoreID {
	c.t.Helper()
	h := c.host(store)
	c.Destroy(store)
	return c.add(h.name, h.locality)
}

// SkipCheck keeps Run from checking the cluster, for a test that leaves it broken.
func (c *Cluster) SkipCheck() { c.unchecked = true }

func (c *Cluster) all() []*host {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.hosts)
}

// addrs returns the seeds of a node or a client: the newest few nodes, as a real cluster's would be some of them.
func (c *Cluster) addrs() (addrs []string) {
	const most = 10
	hosts := c.all()
	for _, h := range hosts[max(len(hosts)-most, 0):] {
		addrs = append(addrs, h.addr())
	}
	return addrs
}

func (c *Cluster) host(store rangedesc.StoreID) *host {
	for _, h := range c.all() {
		if slices.Contains(h.stores, store) {
			return h
		}
	}
	c.t.Helper()
	c.t.Fatalf("rangetest: there is no store %v", store)
	return nil
}
