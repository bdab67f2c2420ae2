package storagenode

import (
	"bytes"
	"context"
	"io"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Disk is a raftgroup.Storage in one Pebble database. Each write is one batch, which makes
// it atomic. A batch's Set and Delete can fail only if it is indexed.
type Disk struct{ db *pebble.DB }

// OpenDisk opens the database in a directory, or makes one.
func OpenDisk(fs vfs.FS, dir string) (*Disk, error) {
	db, err := pebble.Open(dir, &pebble.Options{FS: fs, FormatMajorVersion: pebble.FormatColumnarBlocks, Logger: quiet{pebble.DefaultLogger}})
	if err != nil {
		return nil, err
	}
	return &Disk{db: db}, nil
}

// quiet leaves out Pebble's notes. It keeps Fatalf, which ends the process if the WAL fails.
type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// Close closes the database, once the Host is closed.
func (d *Disk) Close() error { return d.db.Close() }

// Load implements raftgroup.Storage.
func (d *Disk) Load() (map[rangedesc.RangeID]raftgroup.Records, error) {
	all := map[rangedesc.RangeID]raftgroup.Records{}
	bothTables := &pebble.IterOptions{LowerBound: []byte{logRecords}, UpperBound: []byte{dataRecords + 1}}
	err := d.scan(bothTables, func(key, value []byte) {
		records := all[rangeOf(key)]
		if key[0] == logRecords {
			records.Log = bytes.Clone(value)
		} else {
			records.Data = bytes.Clone(value)
		}
		all[rangeOf(key)] = records
	})
	return all, err
}

// WriteLog implements raftgroup.Storage.
func (d *Disk) WriteLog(w raftgroup.LogWrite) error {
	batch := d.db.NewBatch()
	_ = batch.Set(prefix(logRecords, w.Range), w.Record, nil)
	for i, entry := range w.Entries {
		_ = batch.Set(entryKey(w.Range, w.First+uint64(i)), entry, nil)
	}
	for _, index := range w.Drop {
		_ = batch.Delete(entryKey(w.Range, index), nil)
	}
	return commit(batch, true)
}

// Entry implements raftgroup.Storage.
func (d *Disk) Entry(id rangedesc.RangeID, index uint64) ([]byte, error) {
	return get(d.db, entryKey(id, index))
}

// Apply implements raftgroup.Storage. A command's result is the value that its key had.
func (d *Disk) Apply(b raftgroup.Batch) ([][]byte, error) {
	batch := d.db.NewIndexedBatch() // So that each command sees those before it.
	results := make([][]byte, len(b.Commands))
	for i, command := range b.Commands {
		key, value, _, err := cutPut(command)
		if err != nil {
			continue // Every replica passes over it. An error would halt them all.
		}
		key = valueKey(b.Desc.RangeID, key)
		results[i], err = get(batch, key)
		if err == nil {
			err = batch.Set(key, value, nil)
		}
		if err != nil {
			return nil, errors.Join(err, batch.Close())
		}
	}
	if err := batch.Set(prefix(dataRecords, b.Desc.RangeID), b.Record, nil); err != nil {
		return nil, errors.Join(err, batch.Close())
	}
	return results, commit(batch, b.Sync) // To sync Pebble's WAL is to sync earlier batches too.
}

// Size implements raftgroup.Storage. The estimate leaves out the memtables.
func (d *Disk) Size(desc rangedesc.Descriptor) int64 {
	bounds := within(values, desc.RangeID)
	size, _ := d.db.EstimateDiskUsage(bounds.LowerBound, bounds.UpperBound) // Zero will do for an estimate.
	return int64(size)
}

// Snapshot implements raftgroup.Storage. An iterator sees no later write.
func (d *Disk) Snapshot(_ context.Context, desc rangedesc.Descriptor) (io.ReadCloser, error) {
	iter, err := d.db.NewIter(within(values, desc.RangeID))
	if err != nil {
		return nil, err
	}
	iter.First()
	return &snapshot{iter: iter}, nil
}

// snapshot reads an iterator's keys and values as commands.
type snapshot struct {
	iter   *pebble.Iterator
	unread bytes.Buffer
}

func (s *snapshot) Read(p []byte) (int, error) {
	for s.unread.Len() < len(p) && s.iter.Valid() {
		s.unread.Write(PutCommand(s.iter.Key()[prefixBytes:], s.iter.Value()))
		s.iter.Next()
	}
	if err := s.iter.Error(); err != nil {
		return 0, err
	}
	return s.unread.Read(p)
}

func (s *snapshot) Close() error { return s.iter.Close() }

// Restore implements raftgroup.Storage. It holds the snapshot in memory: a node with large
// ranges would write it to a table, along with the record, and ingest that.
func (d *Disk) Restore(desc rangedesc.Descriptor, record []byte, data io.Reader) error {
	rest, err := io.ReadAll(data)
	if err != nil {
		return err
	}
	batch := d.clear(desc.RangeID)
	for len(rest) > 0 {
		var key, value []byte
		key, value, rest, err = cutPut(rest)
		if err != nil {
			return errors.Join(err, batch.Close())
		}
		_ = batch.Set(valueKey(desc.RangeID, key), value, nil)
	}
	_ = batch.Set(prefix(dataRecords, desc.RangeID), record, nil)
	return commit(batch, true)
}

// Delete implements raftgroup.Storage.
func (d *Disk) Delete(desc rangedesc.Descriptor) error { return commit(d.clear(desc.RangeID), true) }

// clear returns a batch that deletes a range's data and its record.
func (d *Disk) clear(id rangedesc.RangeID) *pebble.Batch {
	batch, bounds := d.db.NewBatch(), within(values, id)
	_ = batch.DeleteRange(bounds.LowerBound, bounds.UpperBound, nil)
	_ = batch.Delete(prefix(dataRecords, id), nil)
	return batch
}

// Get returns the value that this store has for a key, which may be stale.
func (d *Disk) Get(id rangedesc.RangeID, key []byte) ([]byte, error) {
	return get(d.db, valueKey(id, key))
}

// LogLen returns how many entries a range's log has.
func (d *Disk) LogLen(id rangedesc.RangeID) (n int, err error) {
	err = d.scan(within(entries, id), func(_, _ []byte) { n++ })
	return n, err
}

func (d *Disk) scan(bounds *pebble.IterOptions, visit func(key, value []byte)) error {
	iter, err := d.db.NewIter(bounds)
	if err != nil {
		return err
	}
	for iter.First(); iter.Valid(); iter.Next() {
		visit(iter.Key(), iter.Value())
	}
	return iter.Close()
}

// get returns nil for a key that is absent.
func get(from pebble.Reader, key []byte) ([]byte, error) {
	value, closer, err := from.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	value = bytes.Clone(value)
	return value, closer.Close()
}

func commit(batch *pebble.Batch, sync bool) error {
	err := batch.Commit(&pebble.WriteOptions{Sync: sync})
	return errors.Join(err, batch.Close())
}
