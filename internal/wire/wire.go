// Package wire holds the messages between nodes and the records on disk.
//
// Unmarshal does not copy: a message's byte slices alias the buffer that it was
// decoded from, so that buffer must not change while the message is in use.
package wire

import (
	"encoding/binary"
	"slices"
)

// MaxFrameBytes bounds one frame of any stream.
const MaxFrameBytes = 64 << 20

// ChunkBytes is the size at which a chunk of a snapshot ends. A single pair may be larger.
const ChunkBytes = 256 << 10

// Message is any of this package's messages, or a replica.State.
type Message interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
	Unmarshal([]byte) error
}

// Encode returns m's encoding.
func Encode(m Message) []byte {
	buf := make([]byte, m.Size())
	Fill(buf, m)
	return buf
}

// Fill encodes m into buf, whose length must be m.Size().
func Fill(buf []byte, m Message) {
	_, _ = m.MarshalToSizedBuffer(buf) // Only custom types can fail, and there are none.
}

// The numbers of the fields that are built up with AppendField.
const (
	fieldCommand     = 1 // Of Entry.
	fieldIngest      = 5 // Of Entry.
	FieldRaftMessage = 1 // Of RaftFrame.
	FieldHeartbeat   = 2 // Of RaftFrame.
	FieldRequest     = 1 // Of CallFrame.
	FieldResponse    = 2 // Of CallFrame.
)

// FieldHeaderBytes is the most that AppendField adds to a message's size.
const FieldHeaderBytes = 1 + binary.MaxVarintLen32

// AppendField appends m, which has this size, as a field to the encoded message in
// buf. This is how many small messages become one, with a single copy.
func AppendField(buf []byte, field int, m Message, size int) []byte {
	buf, value := reserveField(buf, field, size)
	Fill(value, m)
	return buf
}

// IsIngest reports whether an encoded Entry is an import's.
func IsIngest(entry []byte) bool { return len(entry) > 0 && entry[0] == fieldIngest<<3|2 }

// AppendTo appends c to an encoded Entry. Unlike AppendField, it lets c stay on the stack.
func (c *Command) AppendTo(entry []byte) []byte {
	entry, value := reserveField(entry, fieldCommand, c.Size())
	_, _ = c.MarshalToSizedBuffer(value) // As in Fill.
	return entry
}

func reserveField(buf []byte, field, size int) (all, value []byte) {
	if need := size + FieldHeaderBytes; cap(buf)-len(buf) < need {
		buf = slices.Grow(buf, max(need, len(buf))) // Doubling, where append would creep.
	}
	buf = binary.AppendUvarint(append(buf, byte(field<<3|2)), uint64(size))
	return buf[:len(buf)+size], buf[len(buf) : len(buf)+size]
}

// Stream carries frames both ways, in order. One goroutine may send while
// another receives. A frame belongs to whoever got it last.
type Stream interface {
	Send(frame []byte) error
	Recv() ([]byte, error)
	// Close fails every Send and Recv, those under way included. Frames already
	// sent may be lost.
	Close()
}

// Recycler is a Stream that can reuse the memory of large frames.
type Recycler interface {
	// Spare returns an empty buffer with room for n bytes, to be filled and sent.
	Spare(n int) []byte
	// Recycle takes back a frame that was received, or a spare that was not sent.
	Recycle(frame []byte)
}

// Receive decodes the next frame of s into m.
func Receive(s Stream, m Message) error {
	frame, err := s.Recv()
	if err != nil {
		return err
	}
	return m.Unmarshal(frame)
}
