package rangetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const diskBytes = 1 << 40

// host is one machine.
type host struct {
	c              *Cluster
	name, locality string
	stores         []rangedesc.StoreID
	life           atomic.Pointer[life]
	syncTimes      syncTimes
	machineFaults  machineFaults
	flipped        atomic.Pointer[[]string] // The files that Corrupt has changed, or nil.

	// turn is held through a start or a stop. A mutex would not do, since virtual
	// time stands still while a goroutine waits for one.
	turn    chan struct{}
	files   *vfs.MemFS
	machine rangekit.StateMachine
	version int
}

// syncTimes are how long a sync of each of a store's logs takes.
type syncTimes struct{ journal, pebble atomic.Int64 }

// life is a host from one start to the next.
type life struct {
	syncTimes *syncTimes // Its host's.

	public *rangekit.Node
	node   *node.Node
	net    *memnet.Host
	files  *vfs.MemFS
	power  context.Context // Ends with the life.
	end    context.CancelFunc
	gone   bool // Its node has been stopped. Guarded by host.turn.

	mu    sync.Mutex
	disks map[string]*diskFault // By directory.
	opens map[string]*disk.Disk // Likewise, once the node is open.
}

func newHost(c *Cluster, name, locality string) *host {
	return &host{
		c: c, name: name, locality: locality, turn: make(chan struct{}, 1), files: vfs.NewCrashableMem(),
		machine: c.options.Machine, version: c.options.MachineVersion,
	}
}

func (h *host) addr() string { return h.name + ":1" }

func dir(i int) string { return fmt.Sprintf("disk%d.store", i+1) }

func (h *host) running() *life {
	if l := h.life.Load(); l != nil && l.power.Err() == nil {
		return l
	}
	return nil
}

func (h *host) start(first bool) error {
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	if h.running() != nil {
		return nil
	}
	h.bury()
	c, o := h.c, h.c.options
	l := &life{net: c.net.Host(h.name), files: h.files, syncTimes: &h.syncTimes, disks: map[string]*diskFault{}}
	l.power, l.end = context.WithCancel(context.Background())
	l.files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: diskBytes, TotalBytes: diskBytes})
	env := node.Env{
		Network: l.net, FS: errorfs.Wrap(l.files, errorfs.InjectorFunc(l.inject)),
		MemTableBytes: 1 << 20, NoDelayedFlush: true, NoRowTables: true,
		Opened:      l.opened,
		WrapMachine: func(m base.StateMachine) base.StateMachine { return faultyMachine{m, &h.machineFaults, l.power} },
		OnStep: func(ctx context.Context, store rangedesc.StoreID, id rangedesc.RangeID, step string) {
			c.atStep(ctx, l, Step{store, id, step})
		},
	}
	env.Tuning.SegmentBytes, env.Tuning.BacklogBytes = 16<<10, 32<<20 // So that tests reach them.
	if o.Large {
		env.IngestBytes = 256
		env.Tuning.BatchSnapshotBytes = 1
		env.Tuning.WakeAtOnce = 1
		env.Tuning.ShelveEvery = 3 * raftgroup.Tick
		env.Tuning.SmallSnapshotBytes, env.Tuning.Retention = 1, raftgroup.Retention{MinBytes: 1, MaxBytes: 1 << 10, Entries: 1}
	}
	options := rangekit.Options{
		Listen: h.addr(), Join: c.addrs(), Locality: h.locality, CacheBytes: 8 << 20,
		Machine: h.machine, MachineName: o.MachineName, MachineVersion: h.version,
		SplitKey: o.SplitKey, Lead: o.Lead, Manual: o.Manual, SnapshotRate: o.SnapshotRate, Logger: o.Logger, Events: o.Events,
	}
	options.Events.Halt = func(e rangekit.HaltEvent) {
		if l.power.Err() == nil { // A machine with no power does not report its disk.
			base.Emit(o.Events.Halt, e)
		}
	}
	for i := range o.StoresPerNode {
		options.Dirs = append(options.Dirs, dir(i))
	}
	ctx := node.WithEnv(context.Background(), env)
	if first {
		if err := node.Init(ctx, dir(0)); err != nil {
			return err
		}
	}
	var err error
	if l.public, err = rangekit.Open(ctx, options); err == nil {
		h.announceFlips(l)
		h.life.Store(l)
	}
	return err
}

func (l *life) opened(n *node.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.node, l.opens = n, map[string]*disk.Disk{}
	for _, s := range n.Stores {
		l.opens[s.Disk().Dir] = s.Disk()
	}
}

func (h *host) stop() error {
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	l := h.running()
	if l == nil {
		return nil
	}
	defer l.end()
	l.gone = true
	return l.public.Close()
}

// cutPower takes effect at once: nothing more is synced, and nothing more is sent.
func (l *life) cutPower() {
	l.net.Unplug()
	l.end()
}

func (h *host) crash() {
	if l := h.running(); l != nil {
		l.cutPower()
	}
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	h.bury()
}

// bury stops the node of a life whose power was cut, and keeps of its disks what
// they would have kept.
func (h *host) bury() {
	l := h.life.Load()
	if l == nil || l.gone || l.power.Err() == nil {
		return
	}
	l.gone = true
	_ = l.node.Abort() // It cannot close its files, having no power.
	h.c.mu.Lock()
	kept, seed := 50*h.c.rand.IntN(3), h.c.rand.Uint64()
	h.c.mu.Unlock()
	h.files = l.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: rand.New(rand.NewPCG(seed, 0))})
}
