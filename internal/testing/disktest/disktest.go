// Package disktest gives tests a disk in memory.
package disktest

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// New returns an empty disk. When the test ends it is closed, which fails the
// test if an iterator was left open.
func New(t testing.TB) *disk.Disk { return On(t, Files()) }

// Files returns an empty file system that says it has 1 TiB free.
func Files() vfs.FS {
	files := vfs.NewMem()
	files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1 << 40, TotalBytes: 1 << 40})
	return files
}

// Options are those of a small disk, which ingests all but the smallest writes.
func Options(files vfs.FS) disk.Options {
	return disk.Options{FS: files, Dir: "store", Logger: slog.New(slog.DiscardHandler), MemTableBytes: 1 << 20, CacheBytes: 8 << 20, IngestBytes: 256}
}

// On is New on the given file system.
func On(t testing.TB, files vfs.FS) *disk.Disk {
	t.Helper()
	d, err := disk.Open(Options(files))
	Check(t, err)
	t.Cleanup(func() { Check(t, d.Close()) })
	return d
}

// Dump returns the keys and values in bounds.
func Dump(t testing.TB, d *disk.Disk, bounds keys.Bounds) map[string]string {
	t.Helper()
	all := map[string]string{}
	Check(t, disk.Scan(d.Reader(), bounds, func(key, value []byte) bool {
		all[string(key)] = string(value)
		return true
	}))
	return all
}

// Check ends the test unless err is nil.
func Check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
