package transport

import (
	"bytes"

	"github.com/cockroachdb/errors"
	"github.com/klauspost/compress/s2"

	"github.com/rangekit/rangekit/internal/wire"
)

const (
	// compressionProtocol is the first protocol in which a snapshot's frame may be compressed.
	compressionProtocol = 2
	// compressedMark starts such a frame, and an S2 block follows it. A plain frame that
	// happens to start with it is compressed whatever that gains, so it is never mistaken.
	compressedMark = "\x00\xffS2"
	// compressFrom is the size of the smallest frame that is worth compressing.
	compressFrom = 512
)

// compressingStream is the sender's end of a snapshot stream to a node that speaks
// compressionProtocol. The replies are never compressed.
type compressingStream struct {
	wire.Stream
	wire.Recycler
	distant bool // The link leaves the locality, so bytes cost more than CPU does.
}

func (s compressingStream) Send(frame []byte) error {
	ambiguous := isCompressed(frame)
	if !ambiguous && (!s.distant || len(frame) < compressFrom) {
		return s.Stream.Send(frame)
	}
	packed := append(s.Spare(len(compressedMark)+s2.MaxEncodedLen(len(frame))), compressedMark...)
	block := s2.Encode(packed[len(packed):cap(packed)], frame) // It soon gives up on noise.
	packed = packed[:len(packed)+len(block)]
	if gains := len(packed) <= len(frame)-len(frame)/8; !gains && !ambiguous {
		s.Recycle(packed)
		return s.Stream.Send(frame)
	}
	s.Recycle(frame)
	return s.Stream.Send(packed)
}

// expandingStream is the recipient's end of a compressingStream.
type expandingStream struct {
	wire.Stream
	wire.Recycler
}

func (s expandingStream) Recv() ([]byte, error) {
	frame, err := s.Stream.Recv()
	if err != nil || !isCompressed(frame) {
		return frame, err
	}
	defer s.Recycle(frame)
	return expand(frame, s.Recycler)
}

func isCompressed(frame []byte) bool { return bytes.HasPrefix(frame, []byte(compressedMark)) }

func expand(frame []byte, memory wire.Recycler) ([]byte, error) {
	block := frame[len(compressedMark):]
	size, err := s2.DecodedLen(block)
	if err != nil {
		return nil, errors.Wrap(err, "malformed compressed frame")
	}
	if size > wire.MaxFrameBytes {
		return nil, errors.Newf("a compressed frame holds %d bytes, and the limit is %d", size, wire.MaxFrameBytes)
	}
	plain, err := s2.Decode(memory.Spare(size), block)
	return plain, errors.Wrap(err, "malformed compressed frame")
}

// PlainFrame returns a frame of a snapshot as its sender wrote it, or nil if it is
// malformed. It is for a test's network that looks into frames.
func PlainFrame(frame []byte) []byte {
	if isCompressed(frame) {
		frame, _ = expand(frame, heap{})
	}
	return frame
}

// memoryOf returns where the frames of s come from.
func memoryOf(s wire.Stream) wire.Recycler {
	if recycler, ok := s.(wire.Recycler); ok {
		return recycler
	}
	return heap{}
}

// heap is a wire.Recycler that leaves it all to the garbage collector.
type heap struct{}

func (heap) Spare(n int) []byte { return make([]byte, 0, n) }
func (heap) Recycle([]byte)     {}
