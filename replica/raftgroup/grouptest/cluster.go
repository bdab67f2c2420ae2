// Package grouptest runs a cluster of raftgroup.Host in one process, with faults on
// request. It tests code that changes replicas, and a raftgroup.Storage of your own.
//
// Run it in a testing/synctest bubble. There each fault strikes only once the cluster
// has come to rest, and no election starts unless it is asked for, so a test has the same
// outcome every time. It also runs in real time, without that promise.
package grouptest

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/scatter"
)

// Config describes a cluster.
type Config struct {
	// Nodes has the node of each of the stores s1, s2 and so on.
	Nodes []rangedesc.NodeID
	// Storage, if set, gives a store its storage each time that it starts. The caller may
	// close that once the store is killed. By default each store keeps one MemStorage.
	Storage func(rangedesc.StoreID) (raftgroup.Storage, error)
	// Retention is that of each Host.
	Retention raftgroup.Retention
	// MaxSnapshots is that of each Host, except that zero sets no limit, so that a test
	// sees only the limits of the code that it tests.
	MaxSnapshots int
	// AutoElect lets followers stand for election when they time out, as they do in
	// service. Raft draws those timeouts at random.
	AutoElect bool
}

// Cluster is a set of stores and the ranges on them. It is a scatter.Mover, and is safe
// for concurrent use.
type Cluster struct {
	config  Config
	changed base.Signal // Raised when a fault begins or ends.

	mu      sync.Mutex                            // Never held during a wait, or a call of a Host that waits.
	hosts   map[rangedesc.StoreID]*raftgroup.Host // The latest of each store, closed if it was killed.
	live    map[rangedesc.StoreID]bool
	ranges  []*Range // By ID, from one on.
	faults  faults
	sending map[rangedesc.StoreID]int // How many snapshots are on their way to each store.
}

// New starts a cluster that has no ranges. The caller must Close it.
func New(config Config) (*Cluster, error) {
	if config.Storage == nil {
		config.Storage = memStorages(len(config.Nodes))
	}
	c := &Cluster{
		config: config, hosts: map[rangedesc.StoreID]*raftgroup.Host{}, live: map[rangedesc.StoreID]bool{},
		sending: map[rangedesc.StoreID]int{},
		faults:  faults{gates: map[Point]error{}, isolated: map[rangedesc.StoreID]bool{}},
	}
	for _, store := range c.stores() {
		if err := c.start(store); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func memStorages(n int) func(rangedesc.StoreID) (raftgroup.Storage, error) {
	storages := make([]MemStorage, n)
	return func(store rangedesc.StoreID) (raftgroup.Storage, error) { return &storages[store-1], nil }
}

func (c *Cluster) stores() (all []rangedesc.StoreID) {
	for i := range c.config.Nodes {
		all = append(all, rangedesc.StoreID(i+1))
	}
	return all
}

func (c *Cluster) exists(store rangedesc.StoreID) bool {
	return 1 <= store && int(store) <= len(c.config.Nodes)
}

func (c *Cluster) start(store rangedesc.StoreID) error {
	storage, err := c.config.Storage(store)
	if err != nil {
		return errs.Wrapf(err, "starting %v", store)
	}
	host, err := raftgroup.Open(raftgroup.HostConfig{
		Store: store, Storage: storage, Transport: transport{c, store}, Retention: c.config.Retention,
		MaxSnapshots: cmp.Or(c.config.MaxSnapshots, math.MaxInt32),
		Hooks: raftgroup.Hooks{
			ManualElections: !c.config.AutoElect,
			BeforeTxn:       func(ctx context.Context) error { return c.pass(ctx, Proposals) },
			CleanUp:         c.cleanUp,
			Started:         func(r *replica.Replica) { c.started(store, r) },
			Applied:         c.applied,
		},
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts[store] = host
	c.live[store] = true
	return nil
}

// Close stops every store, and waits for the cluster's goroutines.
func (c *Cluster) Close() {
	for _, store := range c.stores() {
		c.stop(store)
	}
}

func (c *Cluster) stop(store rangedesc.StoreID) {
	c.mu.Lock()
	c.live[store] = false
	host := c.hosts[store]
	c.mu.Unlock()
	if host != nil {
		host.Close()
	}
}

// settle returns once the cluster has nothing to do but wait, since only then does a
// bubble's clock move. Unlike synctest.Wait, any number of goroutines may call it.
func settle() { time.Sleep(time.Nanosecond) }

// Host returns a store's latest host, which is closed if the store was killed. It returns
// nil if there is no such store.
func (c *Cluster) Host(store rangedesc.StoreID) *raftgroup.Host {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hosts[store]
}

// Ranges returns the ranges that have a leader, in the order in which they were added.
func (c *Cluster) Ranges() (ranges []scatter.Range) {
	c.mu.Lock()
	all := slices.Clone(c.ranges)
	c.mu.Unlock()
	for _, r := range all {
		if _, leader := r.Now(); leader != 0 {
			others := func(led scatter.Range) bool { return led.Desc.RangeID != r.ID() }
			ranges = append(ranges, slices.DeleteFunc(c.Host(leader).Leading(), others)...)
		}
	}
	return ranges
}

// Lookup implements scatter.Mover.
func (c *Cluster) Lookup(_ context.Context, key []byte) (scatter.Range, error) {
	for _, r := range c.Ranges() {
		if r.Desc.Span.Contains(key) {
			return r, nil
		}
	}
	return scatter.Range{}, errs.Errorf("%w: no store leads a range that holds %s", replica.ErrNotLeader, rangedesc.FormatKey(key))
}

// Move implements scatter.Mover.
func (c *Cluster) Move(ctx context.Context, from scatter.Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error) {
	host := c.Host(from.Leader)
	if host == nil {
		return rangedesc.Descriptor{}, errs.Errorf("%w: %v has no leader", replica.ErrNotLeader, from.Desc.RangeID)
	}
	return host.Move(ctx, from, to, o)
}
