package record

import (
	"encoding/binary"
	"hash/crc32"
	"io"

	"github.com/cockroachdb/errors"
)

// A snapshot's stream is a series of frames: a length, a checksum of the length and
// the payload, and the payload. The first holds a Snapshot, and an empty one ends the
// stream. So a stream that is cut short or damaged is never taken for a whole one.
const (
	prefixBytes   = 8
	dataBytes     = 64 << 10 // The most data that WriteStream puts in a frame.
	maxFrameBytes = 1 << 20
)

// WriteStream writes the stream of a snapshot that has this data.
func WriteStream(w io.Writer, s *Snapshot, data io.Reader) error {
	if err := writeFrame(w, Encode(s)); err != nil {
		return err
	}
	if _, err := io.Copy(frameWriter{w}, data); err != nil {
		return err
	}
	return writeFrame(w, nil)
}

// frameWriter writes frames that are never empty.
type frameWriter struct{ w io.Writer }

func (f frameWriter) Write(data []byte) (written int, err error) {
	for written < len(data) {
		end := min(written+dataBytes, len(data))
		if err := writeFrame(f.w, data[written:end]); err != nil {
			return written, err
		}
		written = end
	}
	return written, nil
}

func writeFrame(w io.Writer, payload []byte) error {
	frame := make([]byte, 0, prefixBytes+len(payload))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(payload)))
	frame = binary.BigEndian.AppendUint32(frame, checksum(frame, payload))
	_, err := w.Write(append(frame, payload...))
	return err
}

// ReadFrame returns the next frame's payload, which is empty at the stream's end. No
// error of its is io.EOF.
func ReadFrame(r io.Reader) ([]byte, error) {
	var prefix [prefixBytes]byte
	if err := fill(r, prefix[:]); err != nil {
		return nil, err
	}
	length, sum := prefix[:4], prefix[4:]
	size := binary.BigEndian.Uint32(length)
	if size > maxFrameBytes {
		return nil, errors.Newf("the stream is damaged: a frame claims %d bytes", size)
	}
	payload := make([]byte, size)
	if err := fill(r, payload); err != nil {
		return nil, err
	}
	if checksum(length, payload) != binary.BigEndian.Uint32(sum) {
		return nil, errors.New("the stream is damaged: a frame fails its checksum")
	}
	return payload, nil
}

func fill(r io.Reader, buffer []byte) error {
	_, err := io.ReadFull(r, buffer)
	return errors.Wrap(errors.Handled(err), "the stream broke off")
}

func checksum(length, payload []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(length), crc32.IEEETable, payload)
}
