// Package snap reads a replica out as a stream of chunks, and builds a stream
// back into tables that can be ingested. Both take bounded memory.
//
// A chunk is a run of pairs in key order, receipts before data. A pair is the
// lengths of a Pebble key and its value as uvarints, and then both.
package snap

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Source is a replica at one log index. It is one open iterator, since a
// Pebble snapshot would lose data to an excise.
type Source struct {
	Image wire.Image
	Desc  rangedesc.Descriptor // Decoded from Image.State.
	// Spare returns an empty buffer for a chunk.
	Spare func(n int) []byte
	iter  *pebble.Iterator
}

// Open returns a range as the disk now has it. The caller must Close it. If the disk
// has no replica of the range, the error is of class ErrNotLeader.
func Open(d *disk.Disk, id rangedesc.RangeID) (*Source, error) {
	iter, err := disk.Iter(d.Reader(), keys.Bounds{})
	if err != nil {
		return nil, err
	}
	s := &Source{iter: iter, Spare: func(n int) []byte { return make([]byte, 0, n) }}
	get := func(kind keys.Kind) (value []byte) {
		err = errs.Join(err, disk.Walk(iter, kind.AllOf(id), func(_, v []byte) bool {
			value = slices.Clone(v)
			return false
		}))
		return value
	}
	s.Image.State, s.Image.Record = get(keys.State), get(keys.Record)
	var state replica.State
	damage := errs.Join(state.Unmarshal(s.Image.State), s.Image.Applied.Unmarshal(get(keys.Applied)))
	err = errs.Join(err, damage)
	if err == nil {
		s.Image.History, err = history(iter, id, s.Image.Applied.History)
	}
	if err != nil {
		s.Close()
		return nil, &apply.StorageError{Err: err}
	}
	if s.Image.State == nil {
		s.Close()
		return nil, errors.Newf("%w: its replica of %v has gone", base.ErrNotLeader, id)
	}
	s.Desc = state.Desc
	return s, nil
}

// history returns the history records that a range still keeps, oldest first. count is
// how many it has ever had, which says where the ring of slots starts.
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
// emit then owns the chunk. It returns an empty buffer for the next chunk, or nil to
// have Chunks take one from Spare.
func (s *Source) Chunks(emit func(chunk []byte, adds wire.Stats) ([]byte, error)) error {
	var chunk []byte
	var adds wire.Stats
	var stop error
	for _, bounds := range keys.In(s.Desc.Span) {
		err := disk.Walk(s.iter, bounds, func(key, value []byte) bool {
			size := len(key) + len(value) + 2*binary.MaxVarintLen32
			if len(chunk) > 0 && len(chunk)+size > wire.ChunkBytes {
				chunk, stop = emit(chunk, adds)
				if stop != nil {
					return false
				}
				adds = wire.Stats{}
			}
			if chunk == nil {
				chunk = s.Spare(max(size, int(min(wire.ChunkBytes, 2*s.Image.Applied.Stats.Most()))))
			}
			chunk = binary.AppendUvarint(binary.AppendUvarint(chunk, uint64(len(key))), uint64(len(value)))
			chunk = append(append(chunk, key...), value...)
			adds = adds.Add(apply.Count(key, len(value)))
			return true
		})
		if err != nil {
			return &apply.StorageError{Err: err}
		}
		if stop != nil {
			return stop
		}
	}
	if len(chunk) > 0 {
		_, stop = emit(chunk, adds)
	}
	return stop
}

// Count reads all that it has, and returns its exact stats. It calls pace with the bytes that
// it has read, every so often.
func (s *Source) Count(pace func(bytes int) error) (sum wire.Stats, err error) {
	var stop error
	pacer := apply.Pacer{Pace: pace}
	for _, bounds := range keys.In(s.Desc.Span) {
		err = disk.Walk(s.iter, bounds, func(key, value []byte) bool {
			sum = sum.Add(apply.Count(key, len(value)))
			stop = pacer.Read(len(key) + len(value))
			return stop == nil
		})
		if err != nil {
			return sum, &apply.StorageError{Err: err}
		}
		if stop != nil {
			return sum, stop
		}
	}
	return sum, nil
}

// MakeExact takes all that is this replica's own out of the image. That needs a count if its
// size is an estimate.
func (s *Source) MakeExact(pace func(bytes int) error) error {
	stats := &s.Image.Applied.Stats
	if stats.Doubt > 0 {
		counted, err := s.Count(pace)
		if err != nil {
			return err
		}
		if !stats.Admits(counted) {
			return errMiscounted(counted, *stats)
		}
		*stats = counted
	}
	*stats = stats.Replicated()
	return nil
}

func errMiscounted(counted, claimed wire.Stats) error {
	return errs.Errorf("its data adds up to %+v, but its stats say %+v", counted, claimed)
}

// Checksum hashes all that replicas must agree on. It fails if the data does
// not add up to the stats. It calls pace as Count does.
func (s *Source) Checksum(pace func(bytes int) error) ([]byte, error) {
	if err := s.MakeExact(pace); err != nil {
		return nil, err
	}
	hash := sha256.New()
	hash.Write(wire.Encode(&s.Image))
	var sum wire.Stats
	err := s.Chunks(func(chunk []byte, adds wire.Stats) ([]byte, error) {
		hash.Write(chunk)
		sum = sum.Add(adds)
		return chunk[:0], pace(len(chunk))
	})
	if want := s.Image.Applied.Stats; err == nil && !want.Admits(sum) {
		err = errMiscounted(sum, want)
	}
	return hash.Sum(nil), err
}
