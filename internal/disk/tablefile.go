package disk

import (
	"errors"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// piece is what a table is written in. Its size and its address suit a write that
// bypasses the page cache.
type piece = [1 << 20]byte

func newPiece() *piece {
	const page = 4 << 10
	buf := make([]byte, len(piece{})+page)
	return (*piece)(buf[-uintptr(unsafe.Pointer(&buf[0]))%page:])
}

// tableFile is an objstorage.Writable. If it is cold, it keeps out of the page
// cache, which spares a copy and evicts nothing that requests are using.
type tableFile struct {
	disk  *Disk
	file  vfs.File
	cold  bool
	piece *piece
	used  int
}

func (d *Disk) newTableFile(f vfs.File, cold bool) *tableFile {
	p, reused := d.pieces.Get().(*piece)
	if !reused {
		p = newPiece()
	}
	bypassCache(f, cold)
	return &tableFile{disk: d, file: vfs.NewSyncingFile(f, vfs.SyncingFileOptions{BytesPerSync: len(p)}), cold: cold, piece: p}
}

func (t *tableFile) Write(p []byte) error {
	for len(p) > 0 {
		n := copy(t.piece[t.used:], p)
		if p, t.used = p[n:], t.used+n; t.used == len(t.piece) {
			if err := t.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *tableFile) flush() error {
	_, err := t.file.Write(t.piece[:t.used])
	t.used = 0
	return err
}

func (t *tableFile) Finish() error {
	bypassCache(t.file, false) // What is left is no whole piece.
	err := errors.Join(t.flush(), t.file.Sync())
	if t.disk.pieces.Put(t.piece); t.cold {
		Uncache(t.file)
	}
	return errors.Join(err, t.file.Close())
}

func (t *tableFile) Abort() { _ = t.file.Close() } // The table is not wanted.
