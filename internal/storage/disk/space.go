package disk

import (
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// measuredFS answers for free space from the last measurement. Pebble asks in every
// flush, so a file system that is slow to say would otherwise stop the store's writes.
type measuredFS struct {
	vfs.FS
	last *atomic.Pointer[vfs.DiskUsage]
}

func (fs measuredFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if last := fs.last.Load(); last != nil {
		return *last, nil
	}
	return vfs.DiskUsage{}, vfs.ErrUnsupported
}

func (fs measuredFS) Unwrap() vfs.FS { return fs.FS }

// MeasureSpace asks the file system for its size and free space, however long that takes.
func (d *Disk) MeasureSpace() (vfs.DiskUsage, error) {
	usage, err := d.FS.GetDiskUsage(d.Dir)
	if err == nil {
		d.usage.Store(&usage)
	}
	return usage, err
}
