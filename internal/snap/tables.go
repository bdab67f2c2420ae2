package snap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/disk"
	"github.com/rangekit/rangekit/internal/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

const tableBytes = 16 << 20

// Tables builds a large snapshot in the staging directory, and ingests it.
// Pebble needs the tables of one ingest not to overlap.
type Tables struct {
	disk    *disk.Disk
	span    rangedesc.Span
	name    uint64
	paths   []string
	writer  *sstable.Writer
	written int
	inData  bool
	closing errgroup.Group // Full tables are synced while the next one fills.
}

// NewTables starts the tables of a snapshot of span. The caller must Discard them.
func NewTables(d *disk.Disk, span rangedesc.Span) *Tables {
	t := &Tables{disk: d, span: span, name: rand.Uint64()}
	t.closing.SetLimit(2)
	return t
}

func (t *Tables) open() error {
	path := t.disk.FS.PathJoin(t.disk.Staging(), fmt.Sprintf("%016x-%d.sst", t.name, len(t.paths)))
	f, err := t.disk.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	t.paths, t.written = append(t.paths, path), 0
	t.writer = sstable.NewWriter(newTableFile(f), t.disk.TableOptions())
	return nil
}

func (t *Tables) seal() {
	if t.writer != nil {
		t.closing.Go(t.writer.Close)
		t.writer = nil
	}
}

// startReceipts opens the one table of receipts. The excise covers only data,
// so this table's tombstone clears the old receipts.
func (t *Tables) startReceipts() error {
	if len(t.paths) > 0 {
		return nil
	}
	if err := t.open(); err != nil {
		return err
	}
	bounds := keys.ReceiptsIn(t.span)
	return t.writer.DeleteRange(bounds.Start, bounds.End)
}

// Put adds the next pair.
func (t *Tables) Put(key, value []byte) error {
	if err := t.startReceipts(); err != nil {
		return err
	}
	if keys.Kind(key[0]) == keys.Data && (!t.inData || t.written >= tableBytes) {
		t.inData = true
		t.seal()
		if err := t.open(); err != nil {
			return err
		}
	}
	t.written += len(key) + len(value)
	return t.writer.Set(key, value)
}

// Finish makes the pairs durable.
func (t *Tables) Finish() error {
	err := t.startReceipts()
	t.seal()
	return errors.Join(err, t.closing.Wait())
}

// Ingest replaces all that follows the keys in wipe, which starts with the
// snapshot's span and covers it, and makes the writes of records, atomically.
// records must hold only keys of replicas, and is closed.
func (t *Tables) Ingest(ctx context.Context, wipe rangedesc.Span, records disk.Batch) error {
	err := errors.Join(t.addRecords(records), records.Close())
	if rest, ok := wipe.After(t.span); ok && err == nil {
		t.seal()
		if err = t.open(); err == nil {
			bounds := keys.ReceiptsIn(rest)
			err = t.writer.DeleteRange(bounds.Start, bounds.End)
		}
	}
	if err = errors.Join(err, t.Finish()); err != nil {
		return err
	}
	// An ingest is no barrier for the log of writes, and must not outlive any
	// write that came before it.
	if err := t.disk.Write(t.disk.Batch(), true); err != nil {
		return err
	}
	t.disk.Fail(t.disk.Replace(ctx, keys.DataIn(wipe), t.paths)) // There is no telling how much of it happened.
	return t.disk.Err()
}

// addRecords turns a batch into a table. A range tombstone in it must not cover
// a key that the batch sets before it, or overlap another.
func (t *Tables) addRecords(records disk.Batch) error {
	type write struct {
		kind       pebble.InternalKeyKind
		key, value []byte
	}
	var writes []write
	for r := records.Reader(); ; {
		kind, key, value, ok, err := r.Next()
		if err != nil {
			return err
		} else if !ok {
			break
		}
		writes = append(writes, write{kind, key, value})
	}
	slices.SortStableFunc(writes, func(a, b write) int { return bytes.Compare(a.key, b.key) })
	err := t.open()
	for i := 0; i < len(writes) && err == nil; i++ {
		switch w := writes[i]; {
		case w.kind == pebble.InternalKeyKindRangeDelete:
			err = t.writer.DeleteRange(w.key, w.value)
		case i+1 < len(writes) && bytes.Equal(w.key, writes[i+1].key):
		case w.kind == pebble.InternalKeyKindSet:
			err = t.writer.Set(w.key, w.value)
		default:
			err = t.writer.Delete(w.key)
		}
	}
	return err
}

// Discard removes whatever was not ingested.
func (t *Tables) Discard() error {
	t.seal()
	_ = t.closing.Wait() // The tables are not wanted, or Finish has reported it.
	var errs []error
	for _, path := range t.paths {
		if err := t.disk.FS.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
