package disk

import (
	"bufio"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const pieceBytes = 1 << 20

// tableFile is an objstorage.Writable that writes in large pieces.
type tableFile struct {
	disk   *Disk
	file   vfs.File
	cold   bool
	buffer *bufio.Writer
}

func (d *Disk) newTableFile(f vfs.File, cold bool) *tableFile {
	f = vfs.NewSyncingFile(f, vfs.SyncingFileOptions{BytesPerSync: pieceBytes})
	buffer, reused := d.pieces.Get().(*bufio.Writer)
	if !reused {
		buffer = bufio.NewWriterSize(nil, pieceBytes)
	}
	buffer.Reset(f)
	return &tableFile{d, f, cold, buffer}
}

func (t *tableFile) Write(p []byte) error {
	_, err := t.buffer.Write(p)
	return err
}

func (t *tableFile) Finish() error {
	err := t.buffer.Flush()
	t.disk.pieces.Put(t.buffer)
	if err = errors.Join(err, t.file.Sync()); t.cold {
		Uncache(t.file)
	}
	return errors.Join(err, t.file.Close())
}

func (t *tableFile) Abort() { _ = t.file.Close() } // The table is not wanted.
