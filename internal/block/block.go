// Package block packs pairs in key order, as an export reads them, an archive stores them and an
// import puts them in a log. Archives and logs outlive a version, so the form never changes.
//
// A pair is the lengths of its key and its value as uvarints, and then both. A sealed block is
// its pairs compressed as one block of S2.
package block

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"

	"github.com/cockroachdb/errors"
	"github.com/klauspost/compress/s2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// MaxBytes bounds a block, sealed or not. The largest pair fits.
const MaxBytes = base.MaxPayloadBytes + 1<<20

// Block is pairs in key order, with no key twice. The zero value is empty.
type Block struct {
	data        []byte
	last        int // Where the last pair starts.
	count, size int64
}

// Reset empties b, and keeps its memory.
func (b *Block) Reset() { *b = Block{data: b.data[:0]} }

// Count returns how many pairs b has.
func (b *Block) Count() int64 { return b.count }

// Bytes returns the length of its keys and values.
func (b *Block) Bytes() int64 { return b.size }

// Takes reports whether b has room for a pair. It is full once it has reached target.
func (b *Block) Takes(key, value []byte, target int) bool {
	return b.count == 0 || len(b.data) < target && len(b.data)+len(key)+len(value) <= base.MaxPayloadBytes
}

// Add copies a pair, which must sort after all the others.
func (b *Block) Add(key, value []byte) {
	b.last = len(b.data)
	b.data = binary.AppendUvarint(b.data, uint64(len(key)))
	b.data = binary.AppendUvarint(b.data, uint64(len(value)))
	b.data = append(append(b.data, key...), value...)
	b.count++
	b.size += int64(len(key) + len(value))
}

// Span returns a copy of the least span that has all its keys. b must not be empty.
func (b *Block) Span() rangedesc.Span {
	first, _, _ := cutPair(b.data)
	last, _, _ := cutPair(b.data[b.last:])
	return rangedesc.Span{Start: bytes.Clone(first), End: rangedesc.Point(last).End}
}

// All yields the keys and values, which share b's memory.
func (b *Block) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for rest := b.data; len(rest) > 0; {
			key, value, n := cutPair(rest)
			if !yield(key, value) {
				return
			}
			rest = rest[n:]
		}
	}
}

// cutPair returns the pair that data starts with and its length, which is zero if it is not whole.
func cutPair(data []byte) (key, value []byte, n int) {
	keyLen, a := binary.Uvarint(data)
	if a <= 0 {
		return nil, nil, 0
	}
	valueLen, b := binary.Uvarint(data[a:])
	if b <= 0 {
		return nil, nil, 0
	}
	data = data[a+b:]
	if keyLen > uint64(len(data)) || valueLen > uint64(len(data))-keyLen {
		return nil, nil, 0
	}
	end := keyLen + valueLen
	return data[:keyLen:keyLen], data[keyLen:end:end], a + b + int(end)
}

// Seal returns b compressed, in new memory.
func (b *Block) Seal() []byte { return s2.Encode(nil, b.data) }

// UnsealedBytes returns about the length of a sealed block's pairs, or zero if it is malformed.
func UnsealedBytes(sealed []byte) int {
	n, _ := s2.DecodedLen(sealed)
	return min(n, MaxBytes)
}

// Unseal replaces the pairs of b with those of a sealed block, of which it trusts nothing.
// After an error, b must be reset.
func (b *Block) Unseal(sealed []byte) error {
	n, err := s2.DecodedLen(sealed)
	if err != nil || n == 0 || n > MaxBytes {
		return errors.New("a block has no valid length")
	}
	data, err := s2.Decode(b.data[:0], sealed)
	if err != nil {
		return errors.New("a block does not decompress")
	}
	*b = Block{data: data}
	var previous []byte
	for at := 0; at < len(data); {
		key, value, n := cutPair(data[at:])
		if n == 0 {
			return errors.New("a block ends in the middle of a pair")
		}
		if err := CheckPair(previous, at > 0, key, value); err != nil {
			return errs.Handled(err)
		}
		previous, b.last = key, at
		b.count++
		b.size += int64(len(key) + len(value))
		at += n
	}
	return nil
}

// CheckPair returns why a pair is past the limits, or cannot follow the key previous. That
// counts only if there is one.
func CheckPair(previous []byte, hasPrevious bool, key, value []byte) error {
	if len(key) > base.MaxKeyBytes || len(value) > base.MaxPayloadBytes {
		err := cmp.Or(base.CheckSize("key", len(key), base.MaxKeyBytes), base.CheckSize("value", len(value), base.MaxPayloadBytes))
		return errs.Wrapf(err, "at %s", rangedesc.FormatKey(key))
	}
	switch order := bytes.Compare(previous, key); {
	case order < 0 || !hasPrevious:
		return nil
	case order == 0:
		return errs.Errorf("%w: the key %s comes twice", base.ErrInvalidRequest, rangedesc.FormatKey(key))
	default:
		return errs.Errorf("%w: the pairs are not in key order: %s comes after %s", base.ErrInvalidRequest, rangedesc.FormatKey(key), rangedesc.FormatKey(previous))
	}
}
