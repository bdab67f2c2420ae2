package disk

import (
	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// beginWipe probes the ends of a wipe. A read may still fail after that, and Pebble would drop
// keys in silence. So until the ingest slot is next free, such a failure fails the disk, which
// keeps the loss from reaching the manifest. The caller holds the slot.
func (d *Disk) beginWipe(wipe keys.Bounds) error {
	d.wipe.Store(&wipe)
	return d.Probe(wipe)
}

// guardWipe is told of the first damage in a table. Damage that was known has been probed round.
func (d *Disk) guardWipe(info pebble.DataCorruptionInfo) {
	table := keys.Bounds{Start: info.Bounds.Start, End: successor(info.Bounds.End.Key)}
	if wipe := d.wipe.Load(); wipe != nil && (cuts(wipe.Start, table) || cuts(wipe.End, table)) {
		d.Fail(errors.Wrap(info.Details, "reading the end of a wipe"))
	}
}

// guardedFS fails the disk if a file cannot be read during a wipe.
type guardedFS struct {
	vfs.FS
	disk *Disk
}

func (fs guardedFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.Open(path, options...)
	if err != nil {
		return nil, err
	}
	return guardedFile{File: f, disk: fs.disk}, nil
}

func (fs guardedFS) Unwrap() vfs.FS { return fs.FS }

type guardedFile struct {
	vfs.File
	disk *Disk
}

func (f guardedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if n < len(p) && f.disk.wipe.Load() != nil {
		f.disk.Fail(errors.Wrap(err, "reading during a wipe"))
	}
	return n, err
}
