package disk

import (
	"context"
	"io/fs"
	"sync/atomic"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// logFS keeps Pebble's write-ahead logs from holding space that they do not need. Pebble
// allocates a memtable's worth for each, however little is written, and keeps several that
// it has flushed, to write over them. That makes syncs cheaper, but only a busy disk gains.
type logFS struct {
	vfs.FS
	shedding *atomic.Bool // A log that would be reused is replaced by an empty one.
}

func (l logFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := l.FS.Create(name, category)
	if _, _, isLog := wal.ParseLogFilename(l.PathBase(name)); err != nil || !isLog {
		return f, err
	}
	return logFile{f}, nil
}

func (l logFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if l.shedding.Load() {
		if err := l.Remove(from); err != nil {
			return nil, err
		}
		return l.Create(to, category)
	}
	f, err := l.FS.ReuseForWrite(from, to, category)
	if err != nil {
		return nil, err
	}
	return logFile{f}, nil
}

func (l logFS) Unwrap() vfs.FS { return l.FS }

type logFile struct{ vfs.File }

func (logFile) Preallocate(_, _ int64) error { return nil }

// logBytes returns the size of the write-ahead logs, with those that are kept for reuse.
func (d *Disk) logBytes() (total int64, _ error) {
	names, err := d.FS.List(d.Dir)
	if err != nil {
		return 0, err
	}
	for _, name := range names {
		if _, _, isLog := wal.ParseLogFilename(name); !isLog {
			continue
		}
		info, err := d.FS.Stat(d.FS.PathJoin(d.Dir, name))
		if err == nil {
			total += info.Size()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	return total, nil
}

// shedLogs flushes the memtable, and then empties the logs that are kept for reuse. Pebble
// takes the oldest of them at each flush, so it flushes until it has been through them all.
func (d *Disk) shedLogs(ctx context.Context) error {
	d.shedding.Store(true)
	defer d.shedding.Store(false)
	for range d.options.MemTableStopWritesThreshold + 2 { // It keeps one more than that threshold, beside the open log.
		flushed, err := d.db.AsyncFlush()
		if err != nil {
			return err
		}
		select {
		case <-flushed:
		case <-ctx.Done():
			return ctx.Err()
		}
		if size, err := d.logBytes(); err != nil || size < leastGarbage/2 {
			return err
		}
	}
	return nil
}
