package rangetest

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

var (
	errNoPower = errors.New("the disk has no power")
	errDisk    = errors.New("injected disk error")
)

// diskFault is what is wrong with one store's disk, until its node next starts.
type diskFault struct {
	writes, reads        bool
	syncsLeft            int // Until the power goes, if positive.
	stall, ingest, space *Gate
}

func (c *Cluster) breakDisk(store rangedesc.StoreID, change func(*diskFault)) {
	h := c.host(store)
	l, name := h.life.Load(), dir(slices.Index(h.stores, store))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.disks[name] == nil {
		l.disks[name] = new(diskFault)
	}
	change(l.disks[name])
}

// FailWrites makes every write to a store's disk fail, until its node next starts.
func (c *Cluster) FailWrites(store rangedesc.StoreID) {
	c.breakDisk(store, func(f *diskFault) { f.writes = true })
}

// FailReads makes every read of a store's data fail, until its node next starts.
// It first flushes the store, so that the data has to be read.
func (c *Cluster) FailReads(store rangedesc.StoreID) {
	time.Sleep(3 * raftgroup.Tick) // Replicas that have gone quiet flush what they have applied.
	if s := c.store(store); s != nil {
		_ = s.Use((*engine.Engine).FlushMemTable) // If that fails, the store is broken already.
	}
	time.Sleep(time.Nanosecond) // This ends once the store's background work has read the new table.
	c.breakDisk(store, func(f *diskFault) { f.reads = true })
}

// StallDisk makes a store's syncs of its logs wait for the gate.
func (c *Cluster) StallDisk(store rangedesc.StoreID) *Gate {
	g := c.newGate()
	c.breakDisk(store, func(f *diskFault) { f.stall = g })
	return g
}

// HoldIngests makes a store wait for the gate as it starts to ingest a streamed
// snapshot, which by then has passed every check. Its other writes to Pebble wait meanwhile.
func (c *Cluster) HoldIngests(store rangedesc.StoreID) *Gate {
	g := c.newGate()
	c.breakDisk(store, func(f *diskFault) { f.ingest = g })
	return g
}

// StallFreeSpace makes the question of how much of a store's disk is free wait for the gate.
func (c *Cluster) StallFreeSpace(store rangedesc.StoreID) *Gate {
	g := c.newGate()
	c.breakDisk(store, func(f *diskFault) { f.space = g })
	return g
}

// SlowDisk makes each sync of a log on a node take so long, until Heal. It
// outlasts a restart.
func (c *Cluster) SlowDisk(store rangedesc.StoreID, sync time.Duration) {
	c.setSyncTimes(store, sync, sync)
	c.onHeal(func() { c.setSyncTimes(store, 0, 0) })
}

func (c *Cluster) setSyncTimes(store rangedesc.StoreID, journal, pebble time.Duration) {
	times := &c.host(store).syncTimes
	times.journal.Store(int64(journal))
	times.pebble.Store(int64(pebble))
}

// CrashAtSync crashes a node at the nth sync of a store from now, counted from
// one, before that sync takes effect.
func (c *Cluster) CrashAtSync(store rangedesc.StoreID, n int) {
	c.breakDisk(store, func(f *diskFault) { f.syncsLeft = n })
}

// SetFreeSpace sets what each disk of a node says is free, of 1 TiB. Writes
// succeed regardless.
func (c *Cluster) SetFreeSpace(store rangedesc.StoreID, bytes uint64) {
	c.SetDiskSize(store, diskBytes, bytes)
}

// SetDiskSize is SetFreeSpace for disks of another size. Both last until the node next starts.
func (c *Cluster) SetDiskSize(store rangedesc.StoreID, capacity, free uint64) {
	c.host(store).life.Load().files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: free, TotalBytes: capacity})
}

// inject is asked before each operation on the host's disks.
func (l *life) inject(op errorfs.Op) error {
	isSync := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
	name, _, _ := strings.Cut(op.Path, "/")
	var f diskFault
	l.mu.Lock()
	if fault := l.disks[name]; fault != nil {
		if f = *fault; isSync {
			fault.syncsLeft--
		}
	}
	open := l.opens[name]
	l.mu.Unlock()
	var failed <-chan struct{}
	if open != nil {
		failed = open.Failed()
	}
	// Pebble holds its mutex through its last sync. If anything waited for that, no virtual time would pass.
	closing := open != nil && open.Closing()

	if isSync && f.syncsLeft == 1 {
		l.cutPower()
	}
	if isSync && strings.HasSuffix(op.Path, ".log") && !closing {
		takes := &l.syncTimes.pebble
		if strings.Contains(op.Path, "journal") {
			takes = &l.syncTimes.journal
		}
		if d := time.Duration(takes.Load()); d > 0 {
			slow, cancel := context.WithTimeout(context.Background(), d)
			l.wait(slow.Done(), failed)
			cancel()
		}
		l.pass(f.stall, failed)
	} else if op.Kind == errorfs.OpLink && strings.Contains(op.Path, string(disk.Received)) {
		l.pass(f.ingest, failed)
	} else if op.Kind == errorfs.OpGetDiskUsage {
		l.pass(f.space, failed)
	}
	isWrite := op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose
	switch {
	case isWrite && l.power.Err() != nil:
		return errNoPower
	case isWrite && f.writes, op.Kind == errorfs.OpFileReadAt && f.reads:
		return errDisk
	default:
		return nil
	}
}

// pass waits for a gate, if there is one.
func (l *life) pass(g *Gate, failed <-chan struct{}) {
	if g != nil && g.reach() {
		l.wait(g.released, failed)
	}
}

// wait holds a disk up only while it works. Once it has failed, Pebble retries
// without a pause until it is closed, so no virtual time would pass.
func (l *life) wait(until, failed <-chan struct{}) {
	select {
	case <-until:
	case <-failed:
	case <-l.power.Done():
	}
}
