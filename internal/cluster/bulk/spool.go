package bulk

import (
	"context"
	"io"
	"os"

	"github.com/rangekit/rangekit/internal/errs"
)

// spoolBytes is how much a spool keeps in memory.
const spoolBytes = 8 << 20

// spool holds bytes until they are passed on: the first in memory, and the rest in a temporary
// file. The zero value is empty, and it must be closed.
type spool struct {
	head    []byte
	file    *os.File // Nil until it is needed.
	spilled int64    // How much of the file counts.
	named   bool     // The file has yet to be removed.
}

func (s *spool) Write(p []byte) (int, error) {
	if s.spilled == 0 && len(s.head)+len(p) <= spoolBytes {
		s.head = append(s.head, p...)
		return len(p), nil
	}
	n, err := s.spill(p)
	s.spilled += int64(n)
	return n, errs.Wrapf(err, "holding a range in the temporary directory, which TMPDIR sets")
}

func (s *spool) spill(p []byte) (n int, err error) {
	if s.file == nil {
		s.file, err = os.CreateTemp("", "rangekit-export-")
		if err != nil {
			return 0, err
		}
		// Where an open file can be removed, not even a crash leaves the user's data behind.
		s.named = os.Remove(s.file.Name()) != nil
	}
	return s.file.WriteAt(p, s.spilled)
}

func (s *spool) reset() { s.head, s.spilled = s.head[:0], 0 }

// passOn writes all that it holds, and empties it.
func (s *spool) passOn(ctx context.Context, w io.Writer) error {
	defer s.reset()
	if _, err := w.Write(s.head); err != nil || s.spilled == 0 {
		return err
	}
	const pieceBytes = 256 << 10
	piece := make([]byte, pieceBytes)
	for at := int64(0); at < s.spilled && ctx.Err() == nil; at += pieceBytes {
		piece = piece[:min(pieceBytes, s.spilled-at)]
		if _, err := s.file.ReadAt(piece, at); err != nil {
			return err
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *spool) Close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	if s.named {
		err = errs.Join(err, os.Remove(s.file.Name()))
	}
	return err
}
