package disk

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// rehearse opens the store read-only, to learn which logs and tables it needs, and
// returns an error if any is missing. Then it runs o.Check.
func rehearse(o Options, lock *pebble.Lock, names listing, manifest uint64) (err error) {
	known, err := readRecentLogs(o.FS, o.Dir)
	if err != nil {
		return err
	}
	// A store that an earlier version wrote has no recent logs on record.
	if first, ok := names.firstLog(manifest); ok {
		known = append(known, first)
	}
	files := newRehearsalFS(o.FS, o.Dir, names, known)
	o.FS, o.ReadOnly = files, true
	d := newDisk(o)
	d.options = d.pebbleOptions(o)
	d.options.Lock = lock
	d.options.DisableConsistencyCheck = true // Its error names a table only in its text.

	var tables []uint64
	err = d.openPebble(o)
	defer func() { err = errs.Join(err, d.Close()) }()
	if err == nil {
		tables = liveTables(d.db)
	} else if len(files.replayed) > 0 {
		tables = readQueuedIngest(files.FS, o.Dir, files.replayed[len(files.replayed)-1]).tables
	}

	var missing []string
	for _, n := range files.replayed {
		missing = append(missing, logName(uint64(n)))
	}
	for _, n := range tables {
		missing = append(missing, tableName(n))
	}
	missing = without(missing, names)
	switch {
	case len(missing) > 0:
		return Missing(missing...)
	case err != nil:
		return err
	case len(files.replayed) == 0 && names.openedAfter(manifest):
		// A log is flushed only once the next is durable, so there is always one to replay.
		// The exception is an open that was cut short between its flush and its new log.
		return Missing("its newest write-ahead log (NNNNNN.log)")
	}
	for _, log := range files.replayed {
		if err := d.probeQueued(readQueuedIngest(files.FS, o.Dir, log)); err != nil {
			return errors.Wrap(err, "an ingest that was cut short cannot be finished")
		}
	}
	if o.Check != nil {
		return o.Check(d)
	}
	return d.Err()
}

// without returns the wanted names that are not in names, in order and once each.
func without(wanted []string, names listing) []string {
	sorted := slices.Sorted(slices.Values(names)) // There may be many thousands of both.
	wanted = slices.DeleteFunc(wanted, func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found
	})
	slices.Sort(wanted)
	return slices.Compact(wanted)
}

// liveTables returns the files that back the manifest's tables. DB.SSTables would
// fail at the first that is missing.
func liveTables(db *pebble.DB) (tables []uint64) {
	for _, level := range db.DebugCurrentVersion().Levels {
		for table := range level.All() {
			tables = append(tables, uint64(table.TableBacking.DiskFileNum))
		}
	}
	return tables
}

// queuedIngest is an ingest that was queued behind the memtable. No manifest has its
// tables yet: it is the one record of a log of its own.
type queuedIngest struct {
	tables []uint64
	wipe   keys.Bounds // Zero if it wipes nothing.
}

// readQueuedIngest returns the ingest in a log, or zero if there is none. It returns zero
// for what it cannot read too, since Pebble has already reported that.
func readQueuedIngest(files vfs.FS, dir string, log wal.NumWAL) (q queuedIngest) {
	logs, _ := wal.Scan(wal.Dir{FS: files, Dirname: dir})
	found, ok := logs.Get(log)
	if !ok {
		return q
	}
	records := found.OpenForRead()
	defer func() { _ = records.Close() }()
	first, _, err := records.NextRecord()
	if err != nil {
		return q
	}
	batch, err := io.ReadAll(first)
	if err != nil {
		return q
	}
	entries := batchrepr.Read(batch)
	for {
		kind, key, value, ok, _ := entries.Next()
		switch {
		case !ok:
			return q
		case kind == pebble.InternalKeyKindIngestSST:
			n, _ := binary.Uvarint(key)
			q.tables = append(q.tables, n)
		case kind == pebble.InternalKeyKindExcise:
			q.wipe = keys.Bounds{Start: key, End: value}
		}
	}
}

// rehearsalFS notes which logs Pebble replays. It shows each log that is known to
// have existed and is gone as an empty file. Most of those were deleted because they
// were flushed. Pebble knows which from its manifest, and replays only the others.
type rehearsalFS struct {
	vfs.FS
	dir      string
	gone     listing
	replayed []wal.NumWAL // Written only by the goroutine that is in pebble.Open.
}

func newRehearsalFS(files vfs.FS, dir string, names listing, knownLogs []uint64) *rehearsalFS {
	var known []string
	for _, n := range knownLogs {
		known = append(known, logName(n))
	}
	return &rehearsalFS{FS: files, dir: dir, gone: without(known, names)}
}

// logAt returns the number of the log at path, if it is one. The journal's files have
// such names too, but are in another directory.
func (fs *rehearsalFS) logAt(path string) (n wal.NumWAL, isLog bool) {
	name := fs.PathBase(path)
	n, _, isLog = wal.ParseLogFilename(name)
	return n, isLog && path == fs.PathJoin(fs.dir, name)
}

func (fs *rehearsalFS) isGone(path string) bool {
	_, isLog := fs.logAt(path)
	return isLog && fs.gone.has(fs.PathBase(path))
}

func (fs *rehearsalFS) List(dir string) ([]string, error) {
	names, err := fs.FS.List(dir)
	if dir == fs.dir {
		names = append(names, fs.gone...)
	}
	return names, err
}

func (fs *rehearsalFS) Stat(path string) (vfs.FileInfo, error) {
	if fs.isGone(path) {
		return vfs.NewMemFile(nil).Stat()
	}
	return fs.FS.Stat(path)
}

func (fs *rehearsalFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if n, isLog := fs.logAt(path); isLog {
		fs.replayed = append(fs.replayed, n)
	}
	if fs.isGone(path) {
		return vfs.NewMemFile(nil), nil
	}
	return fs.FS.Open(path, options...)
}

func (fs *rehearsalFS) Unwrap() vfs.FS { return fs.FS }
