package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/keys"
)

// TableBytes is the size at which a table should end.
const TableBytes = 16 << 20

// Tables is a large write that is built in the staging directory and ingested
// whole, so that it passes through neither Pebble's log nor a memtable. Its tables
// must not overlap.
type Tables struct {
	*sstable.Writer // Of the table that is open.

	disk    *Disk
	source  Source
	name    uint64
	paths   []string
	closing errgroup.Group // Full tables are synced while the next one fills.
}

// Source is where the keys of tables come from. It starts their names.
type Source string

// The sources. Nobody is about to read what was received, so it stays out of the page cache.
const (
	Received Source = "snapshot"
	Flushed  Source = "flush"
)

// WorthIngesting reports whether a write of this size should be made as Tables.
// Pebble holds back only other writes when its compactions fall behind, so then none is.
func (d *Disk) WorthIngesting(size int) bool {
	return size >= d.ingestBytes && int(d.Metrics().Levels[0].Sublevels) < d.options.L0StopWritesThreshold
}

// NewTables returns an empty write, which the caller must Discard.
func (d *Disk) NewTables(source Source) *Tables {
	t := &Tables{disk: d, source: source, name: rand.Uint64()}
	t.closing.SetLimit(1)
	return t
}

// Next ends the open table, if there is one, and opens another.
func (t *Tables) Next() error {
	t.seal()
	d := t.disk
	path := d.FS.PathJoin(d.Staging(), fmt.Sprintf("%s-%016x-%d.sst", t.source, t.name, len(t.paths)))
	f, err := d.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	t.paths = append(t.paths, path)
	t.Writer = sstable.NewWriter(d.newTableFile(f, t.source == Received), d.options.MakeWriterOptions(0, d.TableFormat()))
	return nil
}

func (t *Tables) seal() {
	if t.Writer != nil {
		t.closing.Go(t.Close)
		t.Writer = nil
	}
}

// Finish makes the tables so far durable.
func (t *Tables) Finish() error {
	t.seal()
	return t.closing.Wait()
}

// Ingest makes the write, atomically and durably. If wipe is not zero, all that
// was within it goes.
func (t *Tables) Ingest(ctx context.Context, wipe keys.Bounds) error {
	if err := t.Finish(); err != nil {
		return err
	}
	// An ingest is no barrier for the log of writes, and must not outlive any
	// write that came before it.
	if err := t.disk.Write(t.disk.Batch(), true); err != nil {
		return err
	}
	t.disk.Fail(t.disk.ingest(ctx, t.paths, wipe)) // There is no telling how much of it happened.
	return t.disk.Err()
}

// Discard removes whatever was not ingested.
func (t *Tables) Discard() error {
	_ = t.Finish() // The tables are not wanted, or it has been reported.
	var errs []error
	for _, path := range t.paths {
		if err := t.disk.FS.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
