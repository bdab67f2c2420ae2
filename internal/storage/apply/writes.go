package apply

import (
	"cmp"
	"encoding/binary"
	"iter"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

const (
	chunkBytes    = 256 << 10
	writeOverhead = 32 // What a write is taken to cost beyond its bytes.
)

// Memory is a pool of the chunks in which a store's ranges buffer their writes. A
// range owns a chunk from get until its flush ends. Memory is safe for concurrent use,
// and the zero value is ready.
type Memory struct{ chunks sync.Pool }

type chunk = [chunkBytes]byte

// get returns a buffer of length n, with any contents.
func (m *Memory) get(n int) []byte {
	if n == chunkBytes {
		if c, reused := m.chunks.Get().(*chunk); reused {
			return c[:]
		}
	}
	return make([]byte, n)
}

func (m *Memory) put(chunks [][]byte) {
	for _, c := range chunks {
		if len(c) == chunkBytes {
			m.chunks.Put((*chunk)(c))
		}
	}
}

// write is one buffered write. data[:cut] is its key and data[cut:] its value. For a
// span deletion, they are the start and the end of the span.
type write struct {
	data []byte
	cut  uint32
	kind writeKind
}

type writeKind uint8

const (
	set writeKind = iota
	del
	delSpan
)

func (w write) key() []byte   { return w.data[:w.cut:w.cut] }
func (w write) value() []byte { return w.data[w.cut:] }
func (w write) isData() bool  { return keys.Kind(w.data[0]) == keys.Data }

func (w write) to(b *pebble.Batch) error {
	switch w.kind {
	case set:
		return b.Set(w.key(), w.value(), nil)
	case del:
		return b.Delete(w.key(), nil)
	default:
		return b.DeleteRange(w.key(), w.value(), nil)
	}
}

// writeList is writes in order of time. They are packed in chunks, so that the
// collector need not look at them. A copy of a list stays as it is while the
// original grows.
type writeList struct {
	chunks [][]byte
	used   int // How many bytes of the last chunk are filled.
	count  int
	bytes  int
	spans  int // How many delete a span.
}

// A packed write is its kind, the lengths of its key and of its data, and its
// data. A kind of endOfChunk ends a chunk that is not full.
const (
	packedHeader           = 9
	endOfChunk   writeKind = 0xff
)

// place is where a packed write starts.
type place struct{ chunk, offset uint32 }

func (p place) compare(o place) int {
	return cmp.Or(cmp.Compare(p.chunk, o.chunk), cmp.Compare(p.offset, o.offset))
}

func (p place) after(o place) bool { return p.compare(o) > 0 }

// end returns a place that is after all the writes, and not after any to come.
func (l *writeList) end() place {
	if len(l.chunks) == 0 {
		return place{}
	}
	return place{uint32(len(l.chunks) - 1), uint32(l.used)}
}

func (l *writeList) add(m *Memory, kind writeKind, key, value []byte) {
	size := packedHeader + len(key) + len(value)
	var room []byte
	if n := len(l.chunks); n > 0 {
		room = l.chunks[n-1][l.used:]
	}
	if len(room) < size {
		if len(room) > 0 {
			room[0] = byte(endOfChunk)
		}
		if size > chunkBytes/4 {
			room = m.get(size)
		} else {
			room = m.get(min(2*(l.bytes+size), chunkBytes))
		}
		l.chunks = append(l.chunks, room)
		l.used = 0
	}
	room[0] = byte(kind)
	binary.LittleEndian.PutUint32(room[1:], uint32(len(key)))
	binary.LittleEndian.PutUint32(room[5:], uint32(len(key)+len(value)))
	copy(room[packedHeader+copy(room[packedHeader:], key):], value)
	l.used += size
	l.count++
	l.bytes += len(key) + len(value) + writeOverhead
	if kind == delSpan {
		l.spans++
	}
}

func (l *writeList) at(p place) write {
	packed := l.chunks[p.chunk][p.offset:]
	end := packedHeader + binary.LittleEndian.Uint32(packed[5:])
	return write{packed[packedHeader:end:end], binary.LittleEndian.Uint32(packed[1:]), writeKind(packed[0])}
}

// from visits the writes from a place on.
func (l *writeList) from(p place) iter.Seq2[place, write] {
	return func(visit func(place, write) bool) {
		for end := l.end(); p != end; {
			if c := l.chunks[p.chunk]; int(p.offset) == len(c) || writeKind(c[p.offset]) == endOfChunk {
				p = place{p.chunk + 1, 0}
				continue
			}
			w := l.at(p)
			if !visit(p, w) {
				return
			}
			p.offset += uint32(packedHeader + len(w.data))
		}
	}
}

func (l *writeList) all() iter.Seq2[place, write] { return l.from(place{}) }
