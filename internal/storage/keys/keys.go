// Package keys lays out a store's Pebble keys. The first byte says what a key
// is. docs/format.md describes the values.
package keys

import (
	"bytes"
	"encoding/binary"

	"github.com/rangekit/rangekit/rangedesc"
)

// Kind is a key's first byte.
type Kind byte

// Keys of the store itself. Each is the one byte.
const (
	Ident       Kind = 0x01
	Directory   Kind = 0x02
	Incarnation Kind = 0x03
	RangeBlocks Kind = 0x04 // How many blocks of range IDs the store has begun.
	Recovery    Kind = 0x05 // The last plan that was applied.
	Journal     Kind = 0x06
	Lineage     Kind = 0x07
	Syncs       Kind = 0x08 // How many of Pebble's syncs the present run has counted.
	Sightings   Kind = 0x09 // Of the stores of other nodes.
	Stale       Kind = 0x0a // Why the store was found to be an old copy, if it was.
	Suspects    Kind = 0x0b // The names of the table files in which damage may remain.
)

// Keys of a replica. The range ID follows, and for History and Log a number.
const (
	State     Kind = 0x10
	Applied   Kind = 0x11
	Record    Kind = 0x12
	History   Kind = 0x13
	HardState Kind = 0x14
	Truncated Kind = 0x15
	Tombstone Kind = 0x16
	Log       Kind = 0x17
)

// Keys that are ordered by the user's key, so that a split or a merge moves none.
const (
	Receipts Kind = 0x20
	Data     Kind = 0x21
)

// HistorySlots is how many history records a range keeps.
const HistorySlots = 32

// Bounds is the Pebble keys in [Start, End).
type Bounds struct{ Start, End []byte }

// Contains reports whether key is in b.
func (b Bounds) Contains(key []byte) bool {
	return bytes.Compare(b.Start, key) <= 0 && bytes.Compare(key, b.End) < 0
}

// Key returns the one key of a kind that belongs to the store.
func (k Kind) Key() []byte { return []byte{byte(k)} }

// All returns the bounds of every key of the kind.
func (k Kind) All() Bounds { return Bounds{k.Key(), (k + 1).Key()} }

// Of returns the key of this kind for a range.
func (k Kind) Of(id rangedesc.RangeID) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 17), byte(k)), uint64(id))
}

// At returns a range's nth key of this kind.
func (k Kind) At(id rangedesc.RangeID, n uint64) []byte {
	return binary.BigEndian.AppendUint64(k.Of(id), n)
}

// AllOf returns the bounds of a range's keys of this kind.
func (k Kind) AllOf(id rangedesc.RangeID) Bounds { return Bounds{k.Of(id), k.Of(id + 1)} }

// HistoryRecord returns the key of the slot that has a range's nth history record.
func HistoryRecord(id rangedesc.RangeID, n uint64) []byte { return History.At(id, n%HistorySlots) }

// RangeID returns the range that a replica's key belongs to.
func RangeID(key []byte) rangedesc.RangeID {
	return rangedesc.RangeID(binary.BigEndian.Uint64(key[1:]))
}

// AppendData appends the Pebble key of a user's key to buf.
func AppendData(buf, key []byte) []byte { return append(append(buf, byte(Data)), key...) }

// User returns the user's key within a Data key.
func User(key []byte) []byte { return key[1:] }

// DataIn returns the bounds of the data in span.
func DataIn(span rangedesc.Span) Bounds { return Data.in(span, AppendData) }

// Receipt returns the key of the result of the write with this first key and ID.
func Receipt(key, id []byte) []byte {
	return append(append(appendEscaped(make([]byte, 0, len(key)+len(id)+4), key), 0, 0), id...)
}

// ReceiptStart returns the first key of the write that a Receipts key is for.
func ReceiptStart(key []byte) []byte {
	escaped, _, _ := bytes.Cut(key[1:], []byte{0, 0})
	return bytes.ReplaceAll(escaped, []byte{0, 1}, []byte{0})
}

// ReceiptsIn returns the bounds of the receipts of the writes that start in span.
func ReceiptsIn(span rangedesc.Span) Bounds { return Receipts.in(span, appendEscaped) }

// appendEscaped writes each zero as 00 01, so that 00 00 can end the key and
// the ID after it cannot upset the order.
func appendEscaped(buf, key []byte) []byte {
	buf = append(buf, byte(Receipts))
	for _, b := range key {
		buf = append(buf, b)
		if b == 0 {
			buf = append(buf, 1)
		}
	}
	return buf
}

func (k Kind) in(span rangedesc.Span, encode func(buf, key []byte) []byte) Bounds {
	buf := encode(make([]byte, 0, len(span.Start)+len(span.End)+2), span.Start)
	n := len(buf)
	if len(span.End) == 0 {
		return Bounds{buf[:n:n], append(buf[n:], byte(k+1))}
	}
	return Bounds{buf[:n:n], encode(buf[n:], span.End)}
}

// In returns the bounds of the receipts and of the data of span, in that order.
func In(span rangedesc.Span) [2]Bounds { return [2]Bounds{ReceiptsIn(span), DataIn(span)} }

// UserSpan is the inverse of DataIn. It shares b's memory.
func UserSpan(b Bounds) rangedesc.Span { return rangedesc.Span{Start: User(b.Start), End: User(b.End)} }
