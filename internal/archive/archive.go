// Package archive writes and reads the file of an export. docs/format.md describes it.
//
// An archive is a preamble, which has the version, and then frames: a header, blocks of pairs in
// key order, and an end mark. Each checksum covers all that came before it, so no frame can be
// lost, repeated or moved unnoticed.
package archive

import (
	"encoding/binary"
	"hash/crc32"
	"io"

	"github.com/rangekit/rangekit/internal/wire"
)

const (
	magic = "rangekit archive\n"
	// Version is the newest that this version reads, and the one that it writes.
	Version = 1
)

// The kinds of frame.
const (
	kindHeader = 'H' // A wire.ArchiveHeader.
	kindBlock  = 'B' // A sealed block.
	kindEnd    = 'E' // Nothing.
)

const (
	sumBytes  = 4
	headBytes = 1 + 4 // Of a frame: its kind and its length.
)

// checksum is a CRC-32C of all of an archive so far, other than its checksums.
type checksum uint32

func (c *checksum) add(data []byte) []byte {
	*c = checksum(crc32.Update(uint32(*c), crc32.MakeTable(crc32.Castagnoli), data))
	return binary.BigEndian.AppendUint32(nil, uint32(*c))
}

// Encoder makes the parts of one archive. A copy of it goes on from the same place, so a
// caller can take back the parts that it has not yet passed on. The zero value is at the start.
type Encoder struct{ sum checksum }

// Begin writes all that comes before the blocks.
func (e *Encoder) Begin(w io.Writer, header *wire.ArchiveHeader) error {
	if err := e.put(w, binary.BigEndian.AppendUint32([]byte(magic), Version)); err != nil {
		return err
	}
	return e.frame(w, kindHeader, wire.Encode(header))
}

// Block writes a sealed block.
func (e *Encoder) Block(w io.Writer, sealed []byte) error { return e.frame(w, kindBlock, sealed) }

// End writes the end mark.
func (e *Encoder) End(w io.Writer) error { return e.frame(w, kindEnd, nil) }

func (e *Encoder) frame(w io.Writer, kind byte, payload []byte) error {
	if err := e.put(w, binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload)))); err != nil {
		return err
	}
	return e.put(w, payload)
}

// put writes data and then its checksum.
func (e *Encoder) put(w io.Writer, data []byte) error {
	if _, err := w.Write(data); err != nil {
		return err
	}
	_, err := w.Write(e.sum.add(data))
	return err
}
