package disk

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// heldTables holds each new table of one category, until release is closed.
type heldTables struct {
	vfs.FS
	category vfs.DiskWriteCategory
	release  chan struct{}
}

func (fs heldTables) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == fs.category {
		<-fs.release
	}
	return fs.FS.Create(name, category)
}

func TestStallsAreTimedWhileTheyLast(t *testing.T) {
	for category, write := range map[vfs.DiskWriteCategory]func(*testing.T, *Disk){
		"pebble-memtable-flush": func(t *testing.T, d *Disk) { writeBatches(t, d, 0, 600, 1, noise(8<<10)) },
		"pebble-compaction": func(t *testing.T, d *Disk) {
			for range throttleSublevels + 2 {
				setKeys(t, d, 0)
				flush(t, d)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			files := heldTables{FS: vfs.NewMem(), category: category, release: make(chan struct{})}
			d, err := Open(Options{FS: files, Dir: dir, Logger: slog.New(slog.DiscardHandler), MemTableBytes: 1 << 20, NoDelayedFlush: true})
			check(t, err)
			want := Stalls{Count: 1, Time: 3 * time.Second}
			time.AfterFunc(want.Time, func() {
				if got := d.Stalls(); got != want {
					t.Errorf("waiting for %s: got %+v, want %+v", category, got, want)
				}
				close(files.release)
			})
			write(t, d)
			time.Sleep(2 * want.Time)
			if got := d.Stalls().Time; got != want.Time {
				t.Errorf("after %s: got %v, want %v", category, got, want.Time)
			}
			check(t, d.Close())
		})
	}
}
