package disk

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// backlog is a database that always has another compaction, and wants four at once.
type backlog struct {
	pebble.DBForCompaction
	started atomic.Int32
}

func (*backlog) GetAllowedWithoutPermission() int { return 4 }

func (b *backlog) Schedule(pebble.CompactionGrantHandle) bool {
	b.started.Add(1)
	return true
}

func TestCompactionsRunTogetherWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, d := new(backlog), &Disk{compactor: newCompactor()}
		c := d.compactor
		c.Register(1, db)
		defer c.Unregister()
		wantStarted := func(when string, want int32) {
			t.Helper()
			synctest.Wait()
			if got := db.started.Swap(0); got != want {
				t.Fatalf("%s, %d compactions started, want %d", when, got, want)
			}
		}
		end := func(n int) {
			for range n {
				c.Done()
			}
		}
		d.LimitCompactions(2)
		wantStarted("under a limit", 2)
		d.LimitCompactions(0)
		wantStarted("once it is lifted", 2)
		d.LimitCompactions(1)
		end(4)
		wantStarted("under a lower limit", 1)
		c.setUrgent(true)
		wantStarted("while writes wait", 3)
		c.pause()
		end(4)
		wantStarted("after a failure", 0)
		time.Sleep(time.Minute)
		wantStarted("after the pause", 1)
		c.resume()
		wantStarted("once the damage is gone", 3)
	})
}

func TestCompactionsTakeHalfOfTheCores(t *testing.T) {
	for _, c := range []struct{ cores, disks, want int }{{1, 0, 1}, {2, 1, 1}, {8, 1, 4}, {8, 2, 2}, {8, 64, 1}, {96, 1, 8}} {
		if got := compactionsFor(c.cores, c.disks); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

// stuckCompactions holds each compaction at its first new table, until release is closed.
type stuckCompactions struct {
	vfs.FS
	held    atomic.Int32
	release chan struct{}
}

func (fs *stuckCompactions) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-compaction" {
		fs.held.Add(1)
		<-fs.release
	}
	return fs.FS.Create(name, category)
}

func TestDeepLevelZeroGetsSeveralCompactions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := &stuckCompactions{FS: vfs.NewMem(), release: make(chan struct{})}
		d, err := Open(Options{FS: files, Dir: dir, Logger: slog.New(slog.DiscardHandler), MemTableBytes: 1 << 20, Compactions: 2})
		check(t, err)
		for key := range 3 {
			for range 3 * sublevelsPerCompaction {
				setKeys(t, d, key)
				flush(t, d)
			}
		}
		synctest.Wait()
		if got := files.held.Load(); got != 2 {
			t.Errorf("%d compactions are running, want 2", got)
		}
		close(files.release)
		check(t, d.Close())
	})
}
