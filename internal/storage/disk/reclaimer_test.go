package disk

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// loaded is how many values of 4 KiB these tests start with.
const loaded = 6 << 10

type writer func(t *testing.T, d *Disk, first, end, step int, value values)

func openReclaiming(t *testing.T, files vfs.FS) *Disk {
	t.Helper()
	d, err := Open(Options{FS: files, Dir: dir, Logger: slog.New(slog.DiscardHandler), CacheBytes: 32 << 20, NoRowTables: true})
	check(t, err)
	return d
}

func liveBytes(t *testing.T, d *Disk) (total int) {
	t.Helper()
	check(t, Scan(d.Reader(), keys.Bounds{}, func(key, value []byte) bool {
		total += len(key) + len(value)
		return true
	}))
	return total
}

func wantReclaimed(t *testing.T, d *Disk) {
	t.Helper()
	live := liveBytes(t, d)
	time.Sleep(time.Minute)
	if got := bytesOnDisk(t, d); got > live+(loaded*4<<10)/10 || liveBytes(t, d) != live {
		t.Errorf("%d KiB are on the disk for %d KiB, which was %d KiB", got>>10, liveBytes(t, d)>>10, live>>10)
	}
}

func TestSpaceComesBack(t *testing.T) {
	for name, c := range map[string]struct {
		load, change writer
		end, step    int
		value        values
		restart      bool
	}{
		"deletions in the memtable": {load: writeBatches, change: writeBatches, end: loaded, step: 1, value: deletions},
		"ingested deletions":        {load: writeTables, change: writeTables, end: loaded, step: 1, value: deletions},
		"every third key":           {load: writeTables, change: writeBatches, end: loaded, step: 3, value: deletions},
		"the first half":            {load: writeTables, change: writeBatches, end: loaded / 2, step: 1, value: deletions},
		"overwrites":                {load: writeTables, change: writeTables, end: loaded, step: 1, value: noise(4 << 10)},
		"shorter values":            {load: writeTables, change: writeBatches, end: loaded, step: 1, value: noise(8)},
		"a restart":                 {load: writeTables, change: writeBatches, end: loaded, step: 1, value: deletions, restart: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				files := vfs.NewMem()
				d := openReclaiming(t, files)
				c.load(t, d, 0, loaded, 1, noise(4<<10))
				time.Sleep(time.Hour)
				c.change(t, d, 0, c.end, c.step, c.value)
				if c.restart {
					check(t, d.Close())
					d = openReclaiming(t, files)
				}
				wantReclaimed(t, d)
				check(t, d.Close())
			})
		})
	}
}

func TestSpaceOfAFewLargeValuesComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const apart = 200
		d := openReclaiming(t, vfs.NewMem())
		large := noise(512 << 10)
		writeTables(t, d, 0, loaded, 1, func(i int) []byte {
			if i%apart == 0 {
				return large(i)
			}
			return []byte("small")
		})
		writeBatches(t, d, 0, loaded, apart, deletions)
		wantReclaimed(t, d)
		check(t, d.Close())
	})
}

func TestLightWritesPutOffOnlyTheSmallGains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openReclaiming(t, vfs.NewMem())
		writeTables(t, d, 0, loaded, 1, noise(4<<10))
		writeLightly := func() (megabytes int) {
			for range 6 {
				writeBatches(t, d, loaded, loaded+1, 1, noise(2*idleBytes))
				time.Sleep(reclaimAfter - time.Second)
			}
			return bytesOnDisk(t, d) >> 20
		}
		writeTables(t, d, 0, loaded, 5, deletions)
		if got := writeLightly(); got < 24 {
			t.Errorf("it was compacted to %d MiB for a fifth of garbage", got)
		}
		writeBatches(t, d, 0, loaded, 1, deletions)
		if got := writeLightly(); got > 2 {
			t.Errorf("%d MiB are left of nothing", got)
		}
		check(t, d.Close())
	})
}

func TestWastefulSpansAreJoinedUpToASize(t *testing.T) {
	var run []*stratum
	for i, deletions := range []float64{1, 1, 1, 0, 1} {
		bounds := keys.Bounds{Start: []byte{'a' + byte(i)}, End: []byte{'b' + byte(i)}}
		run = append(run, &stratum{Bounds: bounds, size: spanBytes / 2, holds: amount{entries: 1}, deletions: deletions})
	}
	if got := fmt.Sprintf("%s", wastefulSpans(run, idleShare)); got != "[{a c} {c d} {e f}]" {
		t.Errorf("got %s", got)
	}
}

func TestStoreWithoutGarbageIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var operations atomic.Int64
		d := openReclaiming(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(errorfs.Op) error {
			operations.Add(1)
			return nil
		})))
		writeTables(t, d, 0, loaded, 2, noise(4<<10))
		writeTables(t, d, 1, loaded, 2, noise(4<<10))
		for i := range 10 {
			writeBatches(t, d, i, i+1, 1, noise(4<<10))
			time.Sleep(time.Minute)
		}
		if m := d.Metrics(); m.Flush.Count > 0 || m.Compact.Count > m.Compact.MoveCount {
			t.Errorf("new keys and a trickle of overwrites led to %d flushes and %d compactions", m.Flush.Count, m.Compact.Count)
		}
		operations.Store(0)
		time.Sleep(time.Hour)
		if n := operations.Load(); n > 0 {
			t.Errorf("an idle disk used its files %d times", n)
		}
		check(t, d.Close())
	})
}

func TestSampleStandsForAllItWasOffered(t *testing.T) {
	for _, count := range []int{1, mostSampled, mostSampled + 1, 100_000} {
		var s sample
		for i := range count {
			s.offer(nil, i)
		}
		for i, p := range s.picks {
			if p.valueSize != i<<s.thinned {
				t.Fatalf("of %d, pick %d is write %d", count, i, p.valueSize)
			}
		}
		if got := len(s.picks)<<s.thinned - s.skip; got != count || len(s.picks) > mostSampled {
			t.Errorf("%d picks stand for %d writes, want %d", len(s.picks), got, count)
		}
	}
}
