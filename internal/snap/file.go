package snap

import (
	"bufio"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/disk"
)

// tableFile is an objstorage.Writable that writes in large pieces, and leaves the
// page cache once it is durable. A large snapshot then goes through the same few
// pages over and over, which is faster than taking new ones, and evicts nothing
// that requests are using.
type tableFile struct {
	file   vfs.File
	buffer *bufio.Writer
}

func newTableFile(f vfs.File) *tableFile {
	const piece = 1 << 20
	f = vfs.NewSyncingFile(f, vfs.SyncingFileOptions{BytesPerSync: piece})
	return &tableFile{f, bufio.NewWriterSize(f, piece)}
}

func (t *tableFile) Write(p []byte) error {
	_, err := t.buffer.Write(p)
	return err
}

func (t *tableFile) Finish() error {
	err := errors.Join(t.buffer.Flush(), t.file.Sync())
	disk.Uncache(t.file)
	return errors.Join(err, t.file.Close())
}

func (t *tableFile) Abort() { _ = t.file.Close() } // The table is not wanted.
