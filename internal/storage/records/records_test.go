package records

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/rangedesc"
)

func bootstrapped(t *testing.T) *disk.Disk {
	t.Helper()
	d := disktest.New(t)
	disktest.Check(t, Bootstrap(d, "cluster"))
	return d
}

func write(t *testing.T, d *disk.Disk, fill func(disk.Batch)) {
	t.Helper()
	b := d.Batch()
	fill(b)
	disktest.Check(t, d.Write(b, false))
}

func TestEraseLeavesOnlyATombstone(t *testing.T) {
	d := bootstrapped(t)
	all, _, err := Load(d)
	disktest.Check(t, err)
	write(t, d, func(b disk.Batch) { Erase(b, all[0], 7) })

	tombstones, err := Tombstones(d)
	disktest.Check(t, err)
	left := disktest.Dump(t, d, keys.Bounds{Start: keys.State.Key()})
	if len(left) != 1 || !maps.Equal(tombstones, map[rangedesc.RangeID]rangedesc.ReplicaID{1: 7}) {
		t.Errorf("the disk has %q", left)
	}
}

func TestDamagedRecordNamesItsRange(t *testing.T) {
	for kind, load := range map[keys.Kind]func(*disk.Disk) error{
		keys.State:     func(d *disk.Disk) error { _, _, err := Load(d); return err },
		keys.Tombstone: func(d *disk.Disk) error { _, err := Tombstones(d); return err },
		keys.HardState: func(d *disk.Disk) error { _, err := HardStates(d); return err },
	} {
		d := bootstrapped(t)
		write(t, d, func(b disk.Batch) { b.Put(kind.Of(9), []byte{0xff}) })
		if err := load(d); err == nil || !strings.Contains(err.Error(), "r9") {
			t.Errorf("kind %#x gave %v", kind, err)
		}
	}
}

func TestBeginRun(t *testing.T) {
	d := bootstrapped(t)
	if _, err := BeginRun(d, 2, 1, 1<<20); err == nil || !strings.Contains(err.Error(), "no replica there") {
		t.Errorf("as another store it gave %v", err)
	}
	write(t, d, func(b disk.Batch) {
		b.PutNumber(keys.Syncs.Key(), 5)
		b.Put(keys.Stale.Key(), []byte("it is an old copy"))
	})
	run, err := BeginRun(d, 1, 1, 1<<20)
	disktest.Check(t, err)
	syncs, err := d.Number(keys.Syncs.Key())
	disktest.Check(t, err)
	if len(run.Replicas) != 1 || syncs != 0 || !errors.Is(run.Stale, base.ErrStaleStore) {
		t.Errorf("got %+v, with %d syncs carried over", run, syncs)
	}
}

func TestBlocksOfIDsNeverOverlap(t *testing.T) {
	seen := map[rangedesc.RangeID]bool{}
	for store := rangedesc.StoreID(1); store <= 40; store++ {
		for n := range uint64(40) {
			first := FirstID(store, n)
			if seen[first/IDBlock] || first < 2 {
				t.Fatalf("block %d of %v starts at %v", n, store, first)
			}
			seen[first/IDBlock] = true
		}
	}
}
