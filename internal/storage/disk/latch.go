package disk

import (
	"context"
	"strings"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// latch keeps a failed disk from taking the host down.
//
// Pebble panics or exits when a write to its log or manifest fails. So it is
// never told: the first error is latched, and from then on every change to the
// directory is dropped, which leaves it as a power cut would. The store checks
// Err after each sync, before it acknowledges anything, and stops.
type latch struct {
	failed context.Context
	cancel context.CancelCauseFunc
}

func newLatch() *latch {
	l := new(latch)
	l.failed, l.cancel = context.WithCancelCause(context.Background())
	return l
}

// Err returns the error that failed the disk, or nil.
func (l *latch) Err() error {
	if l.failed.Err() == nil {
		return nil
	}
	return context.Cause(l.failed)
}

// Failed is closed when the disk fails.
func (l *latch) Failed() <-chan struct{} { return l.failed.Done() }

// Fail latches err, unless it is nil or the disk has already failed.
func (l *latch) Fail(err error) {
	if err != nil {
		l.cancel(errors.Wrap(err, "the disk has failed"))
	}
}

// change makes a change to the disk unless it has failed, and hides the error.
func (l *latch) change(do func() error) error {
	if l.Err() == nil {
		l.Fail(do())
	}
	return nil
}

type latchedFS struct {
	vfs.FS
	*latch
}

func (fs *latchedFS) file(open func() (vfs.File, error)) (vfs.File, error) {
	f := &latchedFile{File: vfs.NewMemFile(nil), latch: fs.latch}
	return f, fs.change(func() error {
		opened, err := open()
		if err == nil {
			f.File = opened
		}
		return err
	})
}

func (fs *latchedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// An ingest that cannot link a table copies it. That can fail cleanly, and must,
	// or Pebble would try for ever to flush a table that is not there.
	if category == vfs.WriteCategoryUnspecified && strings.HasSuffix(name, ".sst") {
		if err := fs.Err(); err != nil {
			return nil, err
		}
		return fs.FS.Create(name, category)
	}
	// Pebble syncs the names of a new manifest and of its marker together, so a power
	// cut could keep the marker alone. That would look like a lost manifest.
	if strings.HasPrefix(fs.PathBase(name), manifestMarker) {
		_ = fs.change(func() error { return SyncDirs(fs.FS, fs.PathDir(name)) })
	}
	return fs.file(func() (vfs.File, error) { return fs.FS.Create(name, category) })
}

func (fs *latchedFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.file(func() (vfs.File, error) { return fs.FS.ReuseForWrite(from, to, category) })
}

func (fs *latchedFS) OpenDir(name string) (vfs.File, error) {
	return fs.file(func() (vfs.File, error) { return fs.FS.OpenDir(name) })
}

func (fs *latchedFS) Link(from, to string) error {
	if fs.Err() != nil {
		return fs.Err()
	}
	return fs.FS.Link(from, to)
}

func (fs *latchedFS) Rename(from, to string) error {
	return fs.change(func() error { return fs.FS.Rename(from, to) })
}

func (fs *latchedFS) Remove(name string) error {
	if fs.Err() != nil {
		return nil
	}
	return fs.FS.Remove(name) // Pebble survives a failure here.
}

func (fs *latchedFS) Unwrap() vfs.FS { return fs.FS }

type latchedFile struct {
	vfs.File
	*latch
}

func (f *latchedFile) Write(p []byte) (int, error) {
	return len(p), f.change(func() error {
		_, err := f.File.Write(p)
		return err
	})
}

func (f *latchedFile) Sync() error     { return f.change(f.File.Sync) }
func (f *latchedFile) SyncData() error { return f.change(f.File.SyncData) }

func (f *latchedFile) SyncTo(length int64) (full bool, _ error) {
	err := f.change(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

func (f *latchedFile) Close() error {
	f.Fail(f.File.Close())
	return nil
}
