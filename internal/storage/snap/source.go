// Package snap reads a replica out as a stream of chunks, and builds a stream
// back into tables that can be ingested. Both take bounded memory.
//
// A chunk is a run of pairs in key order, receipts before data. A pair is the
// lengths of a Pebble key and its value as uvarints, and then both.
package snap

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Source is a replica at one log index. It is one open iterator, since a
// Pebble snapshot would lose data to an excise.
type Source struct {
	Image wire.Image
	// Spare returns an empty buffer for a chunk.
	Spare func(n int) []byte
	iter  *pebble.Iterator
	span  rangedesc.Span
}

// Open returns the range as the disk now has it. The caller must Close it.
func Open(d *disk.Disk, desc rangedesc.Descriptor) (*Source, error) {
	iter, err := disk.Iter(d.DB, keys.Bounds{})
	if err != nil {
		return nil, err
	}
	s := &Source{iter: iter, span: desc.Span, Spare: func(n int) []byte { return make([]byte, 0, n) }}
	get := func(kind keys.Kind) (value []byte) {
		err = errors.Join(err, disk.Walk(iter, kind.AllOf(desc.RangeID), func(_, v []byte) bool {
			value = slices.Clone(v)
			return false
		}))
		return value
	}
	s.Image.State, s.Image.Record = get(keys.State), get(keys.Record)
	damage := s.Image.Applied.Unmarshal(get(keys.Applied))
	if err = errors.Join(err, damage); err == nil {
		s.Image.History, err = history(iter, desc.RangeID, s.Image.Applied.History)
	}
	if err != nil {
		s.Close()
		return nil, &apply.StorageError{Err: err}
	}
	return s, nil
}

// history returns the latest of the so many records that a range has had, oldest first.
func history(iter *pebble.Iterator, id rangedesc.RangeID, count uint64) (slots [][]byte, err error) {
	err = disk.Walk(iter, keys.History.AllOf(id), func(_, value []byte) bool {
		slots = append(slots, slices.Clone(value))
		return true
	})
	oldest := min(int(count%keys.HistorySlots), len(slots))
	return slices.Concat(slots[oldest:], slots[:oldest]), err
}

// Close releases the source.
func (s *Source) Close() { _ = s.iter.Close() } // It only repeats the errors of reads.

// Chunks passes each chunk to emit, with what it adds to the range's stats.
// emit returns an empty buffer for the next chunk, or nil for a new one.
func (s *Source) Chunks(emit func(chunk []byte, adds wire.Stats) ([]byte, error)) error {
	var chunk []byte
	var adds wire.Stats
	var stop error
	for _, bounds := range keys.In(s.span) {
		err := disk.Walk(s.iter, bounds, func(key, value []byte) bool {
			size := len(key) + len(value) + 2*binary.MaxVarintLen32
			if len(chunk) > 0 && len(chunk)+size > wire.ChunkBytes {
				if chunk, stop = emit(chunk, adds); stop != nil {
					return false
				}
				adds = wire.Stats{}
			}
			if chunk == nil {
				chunk = s.Spare(max(size, int(min(wire.ChunkBytes, 2*s.Image.Applied.Stats.Total()))))
			}
			chunk = binary.AppendUvarint(binary.AppendUvarint(chunk, uint64(len(key))), uint64(len(value)))
			chunk, adds = append(append(chunk, key...), value...), adds.Add(apply.Count(key, len(value)))
			return true
		})
		if err != nil {
			return &apply.StorageError{Err: err}
		} else if stop != nil {
			return stop
		}
	}
	if len(chunk) > 0 {
		_, stop = emit(chunk, adds)
	}
	return stop
}

// Checksum hashes all that replicas must agree on. It fails if the data does
// not add up to the stats.
func (s *Source) Checksum(ctx context.Context) ([]byte, error) {
	hash := sha256.New()
	hash.Write(wire.Encode(&s.Image))
	var sum wire.Stats
	err := s.Chunks(func(chunk []byte, adds wire.Stats) ([]byte, error) {
		hash.Write(chunk)
		sum = sum.Add(adds)
		return chunk[:0], ctx.Err()
	})
	if want := s.Image.Applied.Stats; err == nil && sum != want {
		err = errors.Newf("its data adds up to %+v, but its stats say %+v", sum, want)
	}
	return hash.Sum(nil), err
}
