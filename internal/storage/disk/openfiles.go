package disk

import (
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/base"
)

const (
	// otherFiles is what a disk has open beside the tables in its file cache: the journal,
	// Pebble's log, manifest and directories, and the tables that are being written.
	otherFiles = 32
	// The file cache stays between these sizes. Each open table takes memory too.
	leastOpenTables, mostOpenTables = 8, 10_000
	// usualFileLimit stands in for the limit of a process that cannot tell its own.
	usualFileLimit = 2048
	// closingTables, which count among otherFiles, may be open beyond the file cache.
	closingTables = 8
	// closePatience is how long the opening of a table waits for another to be closed.
	closePatience = 20 * time.Millisecond
)

// openTables returns how many tables each of so many disks may keep open, in a process
// that may open limit files. Half of those are left for sockets and for the host.
func openTables(limit uint64, disks int) int {
	share := limit / 2 / uint64(max(disks, 1))
	return max(int(min(share, mostOpenTables+otherFiles))-otherFiles, leastOpenTables)
}

// openPebble opens the database with a file cache that fits the process's limit.
// Options.MaxOpenFiles would not do, since Pebble raises it to at least 64 tables.
func (d *Disk) openPebble(o Options) (err error) {
	tables := openTables(fileLimit(), o.Disks)
	shards := min(runtime.GOMAXPROCS(0), tables/leastOpenTables)
	d.options.FileCache = pebble.NewFileCache(shards, tables)
	d.options.FS = &rationedFS{FS: d.options.FS, most: int64(tables + closingTables)}
	defer d.options.FileCache.Unref() // The database has a reference of its own.
	d.db, err = pebble.Open(o.Dir, d.options)
	return err
}

// rationedFS keeps the opening of tables from running ahead of their closing. Pebble
// closes what it evicts in the background, and lets a hundred wait for each shard.
type rationedFS struct {
	vfs.FS
	most   int64
	open   atomic.Int64 // The tables that are open for reading.
	closed base.Signal
}

func (fs *rationedFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if !strings.HasSuffix(path, ".sst") {
		return fs.FS.Open(path, options...)
	}
	fs.awaitRoom()
	f, err := fs.FS.Open(path, options...)
	if err != nil {
		return nil, err
	}
	fs.open.Add(1)
	return &rationedFile{File: f, fs: fs}, nil
}

// awaitRoom gives up in the end, since the tables may be held by the caller's own iterator.
func (fs *rationedFS) awaitRoom() {
	if fs.open.Load() < fs.most {
		return
	}
	patience := time.After(closePatience)
	for {
		closed := fs.closed.Next()
		if fs.open.Load() < fs.most {
			return
		}
		select {
		case <-closed:
		case <-patience:
			return
		}
	}
}

func (fs *rationedFS) Unwrap() vfs.FS { return fs.FS }

type rationedFile struct {
	vfs.File
	fs *rationedFS
}

func (f *rationedFile) Close() error {
	err := f.File.Close()
	f.fs.open.Add(-1)
	f.fs.closed.Raise()
	return err
}
