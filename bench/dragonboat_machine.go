package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/lni/dragonboat/v4/statemachine"
)

// pebbleOptions are those of a rangekit store, and must change with Disk.pebbleOptions in
// internal/storage/disk. They are the only settings of the state machine's Pebble, and of
// the tables that it ingests.
func pebbleOptions() *pebble.Options {
	o := &pebble.Options{
		FormatMajorVersion:          pebble.FormatTableFormatV6,
		CacheSize:                   (256 + 2*64) * mib, // With room for two memtables.
		L0CompactionThreshold:       8,
		MemTableSize:                64 * mib,
		MemTableStopWritesThreshold: 4,
		L0StopWritesThreshold:       40,
		LBaseMaxBytes:               512 * mib,
	}
	o.CompactionConcurrencyRange = func() (lower, upper int) { return 1, min(max(runtime.GOMAXPROCS(0)/2, 1), 8) }
	o.Experimental.L0CompactionConcurrency = 5
	o.TargetFileSizes[0] = 16 * mib
	for i := range o.Levels {
		o.Levels[i] = pebble.LevelOptions{
			BlockSize: 16 * kib, IndexBlockSize: 256 * kib, FilterPolicy: bloom.FilterPolicy(10),
			Compression: func() *sstable.CompressionProfile { return sstable.FastestCompression },
		}
	}
	o.EnsureDefaults()
	return o
}

// smallSnapshot is the size below which a snapshot is a batch, and not a table to ingest.
const smallSnapshot = 64 * kib

// replica is Dragonboat's on-disk state machine. It syncs only when it is asked to.
// A command is a key and then a value.
//
// Its keys in the host's Pebble start with its shard's ID and its own, so the next
// replica on a host need not wait for the last to be erased. That prefix alone is the
// key of the applied index.
type replica struct {
	host        *host
	id          uint64
	prefix, end []byte
	recovered   atomic.Bool   // It has taken in a snapshot.
	filled      chan struct{} // Closed once that is durable.
	fill        sync.Once
	closed      chan struct{}
}

func newReplica(h *host, shardID, id uint64) *replica {
	return &replica{
		host: h, id: id, prefix: keyOf(int(shardID<<32 | id)), end: keyOf(int(shardID<<32 | (id + 1))),
		filled: make(chan struct{}), closed: make(chan struct{}),
	}
}

// get returns nil for a key that is absent.
func (r *replica) get(key []byte) ([]byte, error) {
	value, closer, err := r.host.db.Get(slices.Concat(r.prefix, key))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return bytes.Clone(value), closer.Close()
}

func (r *replica) Open(<-chan struct{}) (applied uint64, err error) {
	index, err := r.get(nil)
	if index == nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(index), err
}

func (r *replica) Update(entries []statemachine.Entry) ([]statemachine.Entry, error) {
	batch := r.host.db.NewBatch()
	for _, e := range entries {
		if err := r.set(batch, e.Cmd[:keyBytes], e.Cmd[keyBytes:]); err != nil {
			return nil, err
		}
	}
	if err := r.set(batch, nil, binary.BigEndian.AppendUint64(nil, entries[len(entries)-1].Index)); err != nil {
		return nil, err
	}
	return entries, errors.Join(batch.Commit(pebble.NoSync), batch.Close())
}

func (r *replica) set(batch *pebble.Batch, key, value []byte) error {
	op := batch.SetDeferred(len(r.prefix)+len(key), len(value))
	copy(op.Key[copy(op.Key, r.prefix):], key)
	copy(op.Value, value)
	return op.Finish()
}

// NALookup is the form of Lookup that boxes nothing.
func (r *replica) NALookup(key []byte) ([]byte, error) { return r.get(key) }

func (r *replica) Lookup(key any) (any, error) { return r.get(key.([]byte)) }

func (r *replica) Sync() error {
	if err := r.host.db.LogData(nil, pebble.Sync); err != nil {
		return err
	}
	if r.recovered.Load() {
		r.fill.Do(func() { close(r.filled) })
	}
	return nil
}

// PrepareSnapshot returns an iterator, which is a view of this moment.
func (r *replica) PrepareSnapshot() (any, error) { return r.iterate() }

func (r *replica) iterate() (*pebble.Iterator, error) {
	return r.host.db.NewIter(&pebble.IterOptions{LowerBound: r.prefix, UpperBound: r.end})
}

// drain visits every key without its prefix, the applied index first, and closes it.
func (r *replica) drain(it *pebble.Iterator, visit func(key, value []byte) error) (err error) {
	for ok := it.First(); ok && err == nil; ok = it.Next() {
		err = visit(it.Key()[len(r.prefix):], it.Value())
	}
	return errors.Join(err, it.Close())
}

// scan visits the pairs that were put.
func (r *replica) scan(visit func(key, value []byte) error) error {
	it, err := r.iterate()
	if err != nil {
		return err
	}
	return r.drain(it, func(key, value []byte) error {
		if len(key) == 0 {
			return nil
		}
		return visit(key, value)
	})
}

// SaveSnapshot writes each pair as the lengths of its key and value, and then both.
func (r *replica) SaveSnapshot(view any, to io.Writer, _ <-chan struct{}) error {
	w := bufio.NewWriterSize(to, smallSnapshot)
	err := r.drain(view.(*pebble.Iterator), func(key, value []byte) error {
		head := binary.BigEndian.AppendUint32(append(w.AvailableBuffer(), byte(len(key))), uint32(len(value)))
		_, _ = w.Write(append(head, key...)) // The next write repeats its error.
		_, err := w.Write(value)
		return err
	})
	return errors.Join(err, w.Flush())
}

// readPairs visits what SaveSnapshot wrote, with this replica's prefix on the keys.
func (r *replica) readPairs(from io.Reader, visit func(key, value []byte) error) error {
	head, pair := make([]byte, 5), slices.Clone(r.prefix)
	for {
		if _, err := io.ReadFull(from, head); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		keyEnd := len(r.prefix) + int(head[0])
		size := keyEnd + int(binary.BigEndian.Uint32(head[1:]))
		pair = slices.Grow(pair[:len(r.prefix)], size)[:size]
		if _, err := io.ReadFull(from, pair[len(r.prefix):]); err != nil {
			return err
		}
		if err := visit(pair[:keyEnd], pair[keyEnd:]); err != nil {
			return err
		}
	}
}

// RecoverFromSnapshot has nothing to clear first, as no workload deletes a key.
func (r *replica) RecoverFromSnapshot(from io.Reader, _ <-chan struct{}) error {
	defer r.recovered.Store(true)
	stream := bufio.NewReaderSize(from, smallSnapshot)
	whole, err := stream.Peek(smallSnapshot)
	if err == nil {
		return r.ingest(stream)
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	batch := r.host.db.NewBatch()
	if err := r.readPairs(bytes.NewReader(whole), func(key, value []byte) error { return batch.Set(key, value, nil) }); err != nil {
		return err
	}
	return errors.Join(batch.Commit(pebble.NoSync), batch.Close())
}

func (r *replica) ingest(from io.Reader) error {
	path := fmt.Sprintf("%x.sst", r.prefix)
	file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	file = vfs.NewSyncingFile(file, vfs.SyncingFileOptions{BytesPerSync: 512 * kib}) // As Pebble writes its own.
	table := sstable.NewWriter(objstorageprovider.NewFileWritable(file), pebbleOptions().MakeWriterOptions(0, r.host.db.TableFormat()))
	if err := errors.Join(r.readPairs(from, table.Set), table.Close()); err != nil {
		return err
	}
	return r.host.db.Ingest(background, []string{path})
}

func (r *replica) erase() error { return r.host.db.DeleteRange(r.prefix, r.end, pebble.NoSync) }

func (r *replica) Close() error {
	close(r.closed)
	return nil
}
