package raftlog

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const testSegmentBytes = 3 * pageBytes

// bench plays the store for some logs, on a disk whose power it can cut.
type bench struct {
	t       *testing.T
	random  *rand.Rand
	files   *vfs.MemFS
	disk    *disk.Disk
	batch   disk.Batch
	journal *Journal
	logs    []*Log
	// reclaims counts those that are not yet synced. The journal can go on past one.
	reclaims int
}

func newBench(t *testing.T, seed uint64) *bench {
	b := &bench{t: t, random: rand.New(rand.NewPCG(seed, 0)), files: vfs.NewCrashableMem()}
	t.Cleanup(func() { disktest.Check(t, b.disk.Close()) })
	disktest.Check(t, b.open())
	return b
}

func (b *bench) Batch() disk.Batch { return b.batch }
func (b *bench) Journal() *Journal { return b.journal }

func (b *bench) between(lo, hi uint64) uint64 { return lo + b.random.Uint64N(hi-lo+1) }

func (b *bench) ids() (ids []rangedesc.RangeID) {
	for _, l := range b.logs {
		ids = append(ids, l.id)
	}
	return ids
}

func (b *bench) open() (err error) {
	b.disk, err = disk.Open(disktest.Options(b.files))
	disktest.Check(b.t, err)
	b.batch, b.reclaims = b.disk.Batch(), 0
	if b.logs, _, err = Load(b.disk, b.ids()); err == nil {
		b.journal, err = StartJournal(b.disk, b.disk.Batch(), b.logs, testSegmentBytes)
	}
	return err
}

// cutPower keeps none, some or all of what was not synced.
func (b *bench) cutPower() {
	b.files = b.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * b.random.IntN(3), RNG: b.random})
	disktest.Check(b.t, b.disk.Close())
}

func (b *bench) crash() {
	b.t.Helper()
	b.cutPower()
	disktest.Check(b.t, b.open())
}

// create makes a log, durably.
func (b *bench) create(id rangedesc.RangeID) *Log {
	l := New(b.disk, id, raftgroup.HardState{Replica: 1, Term: Origin().Term}, Origin())
	l.SaveStart(b.batch)
	b.syncDisk()
	b.logs = append(b.logs, l)
	return l
}

func (b *bench) entries(first, n, term uint64) (entries []*raftpb.Entry) {
	for i := range n {
		kind := []raftpb.EntryType{raftpb.EntryNormal, raftpb.EntryConfChangeV2}[b.random.IntN(2)]
		size := []int{0, 20, 40, 3000}[b.random.IntN(4)] / int(max(1, n/8))
		entries = append(entries, newEntry(first+i, term, kind, bytes.Repeat([]byte{byte(b.random.Uint32())}, size)))
	}
	return entries
}

func (b *bench) write(sync bool) {
	disktest.Check(b.t, b.disk.Write(b.batch, sync))
	b.batch = b.disk.Batch()
}

func (b *bench) syncDisk() {
	b.write(true)
	b.reclaims = 0
}

func (b *bench) spill(segment uint64) {
	for _, l := range b.logs {
		l.Spill(b.batch, segment)
	}
	b.write(false)
	for _, l := range b.logs {
		l.Release()
	}
}

// seal ends the open frame, and syncs Pebble no sooner than it must.
func (b *bench) seal() Frame {
	if b.reclaims > 1 {
		b.syncDisk()
	}
	frame, reclaim := b.journal.Seal()
	if reclaim != 0 {
		b.spill(reclaim)
		b.journal.Reclaimed(b.batch, reclaim)
		b.reclaims++
	}
	return frame
}

func (b *bench) syncJournal() {
	if b.journal.Pending() > 0 {
		disktest.Check(b.t, b.seal().Write())
		b.journal.Synced()
	}
}
