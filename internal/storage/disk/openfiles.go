package disk

import (
	"runtime"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// otherFiles is what a disk has open beside the tables in its file cache: the journal,
	// Pebble's log, manifest and directories, and the tables that are being written.
	otherFiles = 32
	// The file cache stays between these sizes. Each open table takes memory too.
	leastOpenTables, mostOpenTables = 8, 10_000
	// usualFileLimit stands in for the limit of a process that cannot tell its own.
	usualFileLimit = 2048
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
	defer d.options.FileCache.Unref() // The database has a reference of its own.
	d.db, err = pebble.Open(o.Dir, d.options)
	return err
}
