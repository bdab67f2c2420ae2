// Package disk opens a store's directory: its format marker, its Pebble
// instance, and what a failure of either does.
package disk

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
)

// pebbleFormat is that of every store. If it is raised, versionStandIn must allow
// for stores that still have the old one.
const pebbleFormat = pebble.FormatTableFormatV6

// The directories within a store's.
const (
	JournalDir = "journal" // Package raftlog fills it.
	stagingDir = "staging"
)

// Options say where and how to open a disk.
type Options struct {
	FS            vfs.FS
	Dir           string
	Logger        *slog.Logger
	MemTableBytes uint64 // Zero is a quarter of CacheBytes, up to 64 MiB.
	CacheBytes    int64  // For blocks, beside the memtables. Zero is 256 MiB.
	IngestBytes   int    // The least that is worth ingesting. Zero is 4 MiB.
	Disks         int    // How many share the process's cores and its limit on open files. Zero is one.
	Compactions   int    // The most that run at once. Zero is the disk's share of half the cores.
	// NoDelayedFlush stops the flushes and compactions that get space back some time after
	// a deletion. They are the only writes that no call of the caller's sets off.
	NoDelayedFlush bool
	// NoRowTables is for virtual time. Pebble's writer of row tables keeps channels in a global
	// pool, and the process ends if one passes from one bubble to another.
	NoRowTables bool
	ReadOnly    bool
	// Check, if set, looks for missing files that this package does not know of. It is
	// given a store that has run, read-only and before anything has changed, and must
	// not keep it. Its error fails Open.
	Check func(*Disk) error
}

// Disk is an open store directory. Any goroutine may read it. While its store runs,
// only the store's engine writes to it.
type Disk struct {
	*latch
	ingests
	suspects
	FS  vfs.FS // An error from it goes to its caller, and does not fail the disk.
	Dir string

	log         *slog.Logger
	db          *pebble.DB
	compactor   *compactor
	reclaimer   reclaimer
	stalls      stallTimer
	shedding    atomic.Bool                   // See logFS.
	flushed     atomic.Bool                   // Pebble has flushed since throttle last looked.
	usage       atomic.Pointer[vfs.DiskUsage] // Nil until MeasureSpace has succeeded.
	options     *pebble.Options
	ingestBytes int
	closeBegun  atomic.Bool
	noRowTables bool
	lock        *pebble.Lock
	files       []vfs.File
	recentLogs  *recentLogs // Nil if the disk is read-only.
	pieces      sync.Pool   // Of *piece.
	iters       iterPool
	closing     sync.Once
}

// Open opens a store's directory, and makes one of a missing or empty directory.
// A store that lacks a file that it needs is refused, and left as it is.
func Open(o Options) (*Disk, error) {
	d := newDisk(o)
	if err := d.open(o); err != nil {
		return nil, errs.Wrapf(errs.Join(err, d.Close()), "opening %q", o.Dir)
	}
	return d, nil
}

func newDisk(o Options) *Disk {
	d := &Disk{FS: o.FS, Dir: o.Dir, log: o.Logger, latch: newLatch(), compactor: newCompactor(), ingestBytes: cmp.Or(o.IngestBytes, 4<<20)}
	d.noRowTables = o.NoRowTables
	d.reclaimer.written = base.NewBell()
	d.IngestEnded = base.NewBell()
	d.suspects = suspects{DamageMet: base.NewBell(), reports: map[string]int{}}
	return d
}

func (d *Disk) open(o Options) (err error) {
	if err := claim(o.FS, o.Dir, !o.ReadOnly); err != nil {
		return err
	}
	name, err := lockName(o)
	if err != nil {
		return err
	}
	d.lock, err = pebble.LockDirectory(name, o.FS)
	if err != nil {
		return lockError(err)
	}
	names, err := o.FS.List(o.Dir)
	if err != nil {
		return err
	}
	hasRun := listing(names).hasRun()
	if hasRun {
		if err := d.checkFiles(o, names); err != nil {
			return err
		}
	}
	d.options = d.pebbleOptions(o)
	d.options.ErrorIfNotExists = hasRun
	if !o.ReadOnly {
		if err := errs.Join(upgrade(o.FS, o.Dir), o.FS.RemoveAll(d.Staging()), o.FS.MkdirAll(d.Staging(), 0o700)); err != nil {
			return err
		}
		if err := d.recordLogs(d.options.EventListener); err != nil {
			return err
		}
	}
	if err := d.openPebble(o); err != nil {
		return err
	}
	d.count.Store(0) // Opening has flushed what was queued before.
	d.recentLogs.sync()
	if !o.ReadOnly && !o.NoDelayedFlush {
		d.startReclaimer()
	}
	return d.Err()
}

// lockName returns the directory's one true name. The system's lock keeps out
// only other processes, and within this one Pebble goes by the name.
func lockName(o Options) (string, error) {
	if o.FS != vfs.Default {
		return o.Dir, nil
	}
	name, err := filepath.Abs(o.Dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(name)
}

func (d *Disk) pebbleOptions(o Options) *pebble.Options {
	memTableBytes, cacheBytes := o.memory()
	files := guardedFS{FS: logFS{FS: o.FS, shedding: &d.shedding}, disk: d}
	p := &pebble.Options{
		FS:                          &latchedFS{FS: measuredFS{FS: files, last: &d.usage}, latch: d.latch},
		Lock:                        d.lock,
		ReadOnly:                    o.ReadOnly,
		FormatMajorVersion:          pebbleFormat,
		Logger:                      pebbleLogger{o.Logger},
		CacheSize:                   cacheBytes,
		MemTableSize:                memTableBytes,
		MemTableStopWritesThreshold: 4,
		L0CompactionThreshold:       8,
		L0StopWritesThreshold:       stallSublevels,
		LBaseMaxBytes:               512 << 20,
		FlushDelayDeleteRange:       10 * time.Second, // So that a removed replica's space comes back.
		EventListener:               d.newListener(),
	}
	compactions := cmp.Or(o.Compactions, compactionsFor(runtime.GOMAXPROCS(0), o.Disks))
	p.CompactionConcurrencyRange = func() (lower, upper int) { return 1, compactions }
	p.Experimental.L0CompactionConcurrency = sublevelsPerCompaction
	p.Experimental.CompactionScheduler = d.compactor
	p.Experimental.DisableIngestAsFlushable = d.noQueue.Load
	p.Experimental.SpanPolicyFunc = endTablesByKind
	if o.NoDelayedFlush {
		p.FlushDelayDeleteRange = 0
	}
	p.TargetFileSizes[0] = tableBytes
	for i := range p.Levels {
		p.Levels[i] = levelOptions()
	}
	p.EnsureDefaults()
	return p
}

// AsyncFlush starts to flush the memtable, and closes the channel when it has.
func (d *Disk) AsyncFlush() (<-chan struct{}, error) { return d.db.AsyncFlush() }

// Metrics returns Pebble's metrics.
func (d *Disk) Metrics() *pebble.Metrics { return d.db.Metrics() }

// Staging is the directory for tables that are being built. Open empties it.
func (d *Disk) Staging() string { return d.FS.PathJoin(d.Dir, stagingDir) }

// OpenFile opens a file for writing, or creates it. It is closed with the disk.
func (d *Disk) OpenFile(path string) (vfs.File, error) {
	f, err := d.FS.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err == nil {
		d.files = append(d.files, f)
	}
	return f, err
}

// Close closes the disk. A failure that was latched is not reported again.
// Further calls do nothing.
func (d *Disk) Close() (err error) {
	d.closing.Do(func() { err = d.close() })
	return err
}

// Closing reports whether Close has begun.
func (d *Disk) Closing() bool { return d.closeBegun.Load() }

func (d *Disk) close() error {
	d.closeBegun.Store(true)
	var err error
	d.reclaimer.close()
	d.iters.expire()
	if d.db != nil {
		err = d.db.Close()
	}
	d.compactor.Unregister() // Pebble has not, if it failed to open.
	d.recentLogs.sync()
	for _, f := range d.files {
		err = errs.Join(err, f.Close())
	}
	if d.lock != nil {
		err = errs.Join(err, d.lock.Close())
	}
	return err
}

type pebbleLogger struct{ *slog.Logger }

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.Warn("storage error", "err", fmt.Sprintf(format, args...))
}

// Fatalf must not return. With write errors latched, it is reached only when
// Pebble finds one of its own invariants broken.
func (pebbleLogger) Fatalf(format string, args ...any) {
	panic(errors.AssertionFailedf("pebble: "+format, args...))
}
