package disk

import (
	"fmt"
	"io/fs"
	"math/rand/v2"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/errs"
)

// tableBytes is the size at which a table should end.
const tableBytes = 16 << 20

// Tables is a large write that is built in the staging directory and ingested
// whole, so that it passes through neither Pebble's log nor a memtable. Its tables
// must not overlap.
type Tables struct {
	*sstable.Writer // Writes the open table. It is nil if none is open.

	disk     *Disk
	source   Source
	name     uint64
	paths    []string
	starts   [][]byte       // Where the closed tables start. The goroutine of closing owns it.
	kind     byte           // The first byte of the keys that Fit last opened a table for, or zero.
	room     int            // How many more bytes Fit lets into the open table.
	block    int            // The size of the next table's blocks.
	reserved bool           // It holds the disk's ingest slot.
	first    bool           // It has priority for that slot: see GoFirst.
	closing  errgroup.Group // Full tables are synced while the next one fills.
}

// Source is where the keys of tables come from. It starts their names.
type Source string

const (
	// Received tables stay out of the page cache, as nobody is about to read them.
	// An error in writing them does not by itself fail the disk.
	Received Source = "snapshot"
	// Flushed tables are the store's own writes, so an error fails the disk.
	Flushed Source = "flush"
)

// Large reports whether a write of this size takes long.
func (d *Disk) Large(size int) bool { return size >= d.ingestBytes }

// NewTables returns an empty write, which the caller must Discard.
func (d *Disk) NewTables(source Source) *Tables {
	t := &Tables{disk: d, source: source, name: rand.Uint64(), block: blockBytes}
	t.closing.SetLimit(1)
	return t
}

// Fit readies a table for the next pair. Each kind of key gets its own, so that
// none spans the keys of other ranges.
func (t *Tables) Fit(key, value []byte) (err error) {
	if t.room <= 0 || key[0] != t.kind {
		// The columnar writer makes garbage of each large value's size, so those get the row format.
		const largeValue = 128 << 10
		format := t.disk.db.TableFormat()
		if len(value) >= largeValue && !t.disk.noRowTables {
			format = sstable.TableFormatPebblev4
		}
		if t.Writer != nil && key[0] == t.kind {
			t.block = blockBytesAfter(t.Writer, t.capacity()-t.room)
		}
		err = t.open(format)
		t.kind = key[0]
		t.room = t.capacity()
	}
	t.room -= len(key) + len(value)
	return err
}

// capacity is how many bytes of keys and values Fit lets into a table.
func (t *Tables) capacity() int {
	if t.source == Flushed {
		return 2 * tableBytes // So that most flushes make only one table.
	}
	return tableBytes
}

// Next ends the open table, if there is one, and opens another, of any size.
func (t *Tables) Next() error { return t.open(t.disk.db.TableFormat()) }

func (t *Tables) open(format sstable.TableFormat) error {
	t.seal()
	d := t.disk
	path := d.FS.PathJoin(d.Staging(), fmt.Sprintf("%s-%016x-%d.sst", t.source, t.name, len(t.paths)))
	files := d.FS
	if t.source == Flushed {
		files = d.options.FS
	}
	f, err := files.Create(path, vfs.DiskWriteCategory(t.source))
	if err != nil {
		return err
	}
	t.paths = append(t.paths, path)
	options := d.options.MakeWriterOptions(0, format)
	options.BlockSize = t.block
	t.Writer = sstable.NewWriter(d.newTableFile(f, t.source == Received), options)
	return nil
}

func (t *Tables) seal() {
	if t.Writer != nil {
		w := t.Writer
		t.closing.Go(func() error { return t.closeTable(w) })
		t.Writer, t.room = nil, 0
	}
}

func (t *Tables) closeTable(w *sstable.Writer) error {
	if err := w.Close(); err != nil {
		return err
	}
	meta, err := w.Metadata()
	if err != nil {
		return err
	}
	if meta.HasPointKeys {
		t.starts = append(t.starts, meta.SmallestPoint.UserKey)
	}
	if meta.HasRangeDelKeys {
		t.starts = append(t.starts, meta.SmallestRangeDel.UserKey)
	}
	return nil
}

// Finish makes the tables so far durable.
func (t *Tables) Finish() error {
	t.seal()
	return t.closing.Wait()
}

// Discard removes whatever was not ingested.
func (t *Tables) Discard() error {
	t.release()
	_ = t.Finish() // The tables are not wanted, or it has been reported.
	var failures []error
	for _, path := range t.paths {
		if err := t.disk.FS.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
	}
	return errs.Join(failures...)
}
