package disk

import (
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/errs"
)

// piece is a buffer for writing a table. Its size and its address are aligned for a write
// that bypasses the page cache. A tableFile owns it while it fills, and the goroutine
// that writes it out then returns it to the disk's pool.
type piece = [1 << 20]byte

func (d *Disk) spare() *piece {
	if p, reused := d.pieces.Get().(*piece); reused {
		return p
	}
	const page = 4 << 10
	buf := make([]byte, len(piece{})+page)
	return (*piece)(buf[-uintptr(unsafe.Pointer(&buf[0]))%page:])
}

// tableFile is an objstorage.Writable. If it is cold, it keeps out of the page
// cache, which spares a copy and evicts nothing that requests are using.
type tableFile struct {
	disk    *Disk
	file    vfs.File
	cold    bool
	piece   *piece
	used    int
	writing errgroup.Group // One piece is written while the next fills.
}

func (d *Disk) newTableFile(f vfs.File, cold bool) *tableFile {
	bypassCache(f, cold)
	t := &tableFile{disk: d, file: vfs.NewSyncingFile(f, vfs.SyncingFileOptions{BytesPerSync: len(piece{})}), cold: cold}
	t.writing.SetLimit(1)
	return t
}

func (t *tableFile) Write(p []byte) error {
	for len(p) > 0 {
		if t.piece == nil {
			t.piece = t.disk.spare()
		}
		n := copy(t.piece[t.used:], p)
		p = p[n:]
		t.used += n
		if t.used == len(t.piece) {
			t.flush()
		}
	}
	return nil
}

func (t *tableFile) flush() {
	p, used := t.piece, t.used
	t.piece, t.used = nil, 0
	t.writing.Go(func() error {
		defer t.disk.pieces.Put(p)
		if used < len(p) {
			bypassCache(t.file, false)
		}
		_, err := t.file.Write(p[:used])
		return err
	})
}

func (t *tableFile) Finish() error {
	if t.piece != nil {
		t.flush()
	}
	err := errs.Join(t.writing.Wait(), t.file.Sync())
	if t.cold {
		Uncache(t.file)
	}
	return errs.Join(err, t.file.Close())
}

// Abort ignores errors, since the table is not wanted.
func (t *tableFile) Abort() {
	_ = t.writing.Wait()
	_ = t.file.Close()
}
