package archive

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Reader reads an archive, and trusts nothing in it.
type Reader struct {
	Header wire.ArchiveHeader

	in     *bufio.Reader
	offset int64 // How many bytes have been read.
	sum    checksum
	buf    []byte
	rest   rangedesc.Span // Where the next block's keys may be.
}

// Open reads all that comes before the blocks.
func Open(in io.Reader) (*Reader, error) {
	r := &Reader{in: bufio.NewReader(in)}
	start, err := r.in.Peek(len(magic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, errs.Wrapf(err, "reading the archive")
	case len(start) == 0:
		return nil, errs.Errorf("%w: it is empty", base.ErrBadArchive)
	case !bytes.HasPrefix([]byte(magic), start):
		return nil, errs.Errorf("%w: it starts with %q, so it is damaged or no archive of rangekit's", base.ErrBadArchive, start)
	}
	preamble, err := r.get(len(magic) + 4)
	if err != nil {
		return nil, err
	}
	if version := binary.BigEndian.Uint32(preamble[len(magic):]); version > Version {
		return nil, errs.Errorf("%w: it has format %d, which is newer than this version's %d: upgrade rangekit", base.ErrBadArchive, version, Version)
	}
	kind, payload, err := r.frame()
	if err != nil {
		return nil, err
	}
	if kind != kindHeader || r.Header.Unmarshal(slices.Clone(payload)) != nil {
		return nil, r.damaged("it has no header")
	}
	r.rest = r.Header.Span
	return r, nil
}

// Blocks passes each block to visit, which may use it until it returns. It returns nil only if
// the archive is whole.
func (r *Reader) Blocks(visit func(*block.Block) error) error {
	var b block.Block
	for {
		kind, payload, err := r.frame()
		switch {
		case err != nil:
			return err
		case kind == kindEnd:
			return r.checkEnd()
		case kind != kindBlock:
			return r.damaged(fmt.Sprintf("a frame is of kind %q", kind))
		}
		if err := b.Unseal(payload); err != nil {
			return r.damaged(err.Error())
		}
		span := b.Span()
		if !r.rest.Covers(span) {
			return r.damaged(fmt.Sprintf("the keys in %v are out of order, or outside its span", span))
		}
		r.rest.Start = span.End
		if err := visit(&b); err != nil {
			return err
		}
	}
}

func (r *Reader) checkEnd() error {
	switch _, err := r.in.Peek(1); {
	case err == nil:
		return r.damaged("more follows its end mark")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return errs.Wrapf(err, "reading the archive")
	}
}

// frame returns the next frame, which is valid until the next call.
func (r *Reader) frame() (kind byte, payload []byte, err error) {
	head, err := r.get(headBytes)
	if err != nil {
		return 0, nil, err
	}
	kind, length := head[0], binary.BigEndian.Uint32(head[1:])
	if length > block.MaxBytes {
		return 0, nil, r.damaged(fmt.Sprintf("a frame claims %d bytes", length))
	}
	payload, err = r.get(int(length))
	return kind, payload, err
}

// get reads n bytes, and checks the checksum that follows them.
func (r *Reader) get(n int) ([]byte, error) {
	r.buf = slices.Grow(r.buf[:0], n+sumBytes)[:n+sumBytes]
	got, err := io.ReadFull(r.in, r.buf)
	r.offset += int64(got)
	switch {
	case errors.IsAny(err, io.EOF, io.ErrUnexpectedEOF):
		return nil, errs.Errorf("%w: it is cut short: it ends after %d bytes, with no end mark", base.ErrBadArchive, r.offset)
	case err != nil:
		return nil, errs.Wrapf(err, "reading the archive")
	case !bytes.Equal(r.sum.add(r.buf[:n]), r.buf[n:]):
		return nil, r.damaged("a checksum does not match")
	default:
		return r.buf[:n], nil
	}
}

func (r *Reader) damaged(problem string) error {
	return errs.Errorf("%w: it is damaged before byte %d: %s", base.ErrBadArchive, r.offset, problem)
}
