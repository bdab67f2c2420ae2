package disk

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// Only a real file system can bypass its cache, and mind how that is done.
func TestTablesOfSeveralPiecesOnARealDisk(t *testing.T) {
	d, err := Open(Options{FS: vfs.Default, Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler), MemTableBytes: 1 << 20})
	check(t, err)
	defer func() { check(t, d.Close()) }()
	value := make([]byte, len(piece{})*3/4+1)
	for _, source := range []Source{Received, Flushed} {
		_, _ = rand.NewChaCha8([32]byte{source[0]}).Read(value) // It never fails.
		tables := d.NewTables(source)
		for i := range 6 {
			if i%5 == 0 {
				check(t, tables.Next())
			}
			check(t, tables.Set(fmt.Append(nil, i), value))
		}
		check(t, errors.Join(tables.Ingest(t.Context(), keys.Bounds{}), tables.Discard()))
		for i := range 6 {
			if got, _, err := Get(d.db, fmt.Append(nil, i)); !bytes.Equal(got, value) {
				t.Errorf("%s: value %d differs: %v", source, i, err)
			}
		}
		if left, err := os.ReadDir(d.Staging()); len(left) > 0 || err != nil {
			t.Errorf("%s: staging has %v: %v", source, left, err)
		}
	}
}

func formatOf(t *testing.T, d *Disk, path string) sstable.TableFormat {
	t.Helper()
	f, err := d.FS.Open(path)
	check(t, err)
	file, err := sstable.NewSimpleReadable(f)
	check(t, err)
	r, err := sstable.NewReader(t.Context(), file, d.options.MakeReaderOptions())
	check(t, err)
	format, err := r.TableFormat()
	check(t, errors.Join(err, r.Close()))
	return format
}

func TestFitStartsTablesByKindAndSize(t *testing.T) {
	d, err := open(vfs.NewMem())
	check(t, err)
	defer func() { check(t, d.Close()) }()
	tables, want := d.NewTables(Received), map[string]int{}
	for _, c := range []struct {
		key          string
		size, tables int
	}{{"a1", 1, 1}, {"a2", tableBytes, 1}, {"a3", 1 << 20, 2}, {"a4", 1, 2}, {"b1", 1, 3}} {
		key, value := []byte(c.key), make([]byte, c.size)
		check(t, tables.Fit(key, value))
		check(t, tables.Set(key, value))
		if want[c.key] = c.size; len(tables.paths) != c.tables {
			t.Errorf("after %s there are %d tables, want %d", key, len(tables.paths), c.tables)
		}
	}
	check(t, tables.Finish())
	for i, want := range []sstable.TableFormat{d.db.TableFormat(), sstable.TableFormatPebblev4, d.db.TableFormat()} {
		if got := formatOf(t, d, tables.paths[i]); got != want {
			t.Errorf("table %d has the format %v, want %v", i, got, want)
		}
	}
	check(t, errors.Join(tables.Ingest(t.Context(), keys.Bounds{}), tables.Discard()))
	check(t, d.db.Compact(t.Context(), []byte("a"), []byte("c"), false))
	for key, size := range want {
		if got, _, err := Get(d.db, []byte(key)); len(got) != size {
			t.Errorf("%s has %d bytes, want %d: %v", key, len(got), size, err)
		}
	}
}

func TestTableThatLostAPieceIsNotIngested(t *testing.T) {
	for _, source := range []Source{Received, Flushed} {
		var failed atomic.Bool
		d, err := open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, string(source)) && !failed.Swap(true) {
				return errorfs.ErrInjected
			}
			return nil
		})))
		check(t, err)
		tables := d.NewTables(source)
		check(t, errors.Join(tables.Next(), tables.Set([]byte("k"), make([]byte, 2*len(piece{})))))
		if err := tables.Ingest(t.Context(), keys.Bounds{}); !errors.Is(err, errorfs.ErrInjected) || (d.Err() != nil) != (source == Flushed) {
			t.Errorf("%s: got %v, and the disk has %v", source, err, d.Err())
		}
		check(t, errors.Join(tables.Discard(), d.Close()))
	}
}

// Inside Pebble, it would wait for a flush that a failed disk never ends.
func TestIngestWaitsOutsidePebbleForOneThatIsQueued(t *testing.T) {
	for _, fails := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			held := make(chan struct{})
			d, err := open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") && !strings.Contains(op.Path, "staging") {
					<-held // The memtable's flush.
				}
				return nil
			})))
			check(t, err)
			check(t, put(d, "k"))
			ingest := func() error {
				tables := d.NewTables(Flushed)
				return errors.Join(tables.Next(), tables.Set([]byte("k"), nil), tables.Ingest(t.Context(), keys.Bounds{}), tables.Discard())
			}
			check(t, ingest())
			second := make(chan error, 1)
			go func() { second <- ingest() }()
			if synctest.Wait(); len(second) > 0 || d.NewTables(Received).Reserve() {
				t.Error("a second ingest went ahead")
			}
			if fails {
				d.Fail(errorfs.ErrInjected)
				synctest.Wait()
			}
			close(held)
			if err := <-second; errors.Is(err, errorfs.ErrInjected) != fails || (err != nil) != fails {
				t.Errorf("with a disk that fails=%v, it gave %v", fails, err)
			}
			check(t, d.Close())
		})
	}
}

func TestTablesThatGoFirstGetTheSlotNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, err := open(vfs.NewMem())
		check(t, err)
		defer func() { check(t, d.Close()) }()
		for _, takesIt := range []bool{true, false} {
			holder, first, flush := d.NewTables(Received), d.NewTables(Received), d.NewTables(Flushed)
			holder.Reserve()
			first.GoFirst(true)
			flushed := make(chan error, 1)
			go func() {
				flushed <- errors.Join(flush.Next(), flush.Set([]byte("k"), nil), flush.Ingest(t.Context(), keys.Bounds{}))
			}()
			check(t, holder.Discard())
			if synctest.Wait(); len(flushed) > 0 || takesIt && !first.Reserve() {
				t.Error("a flush took the slot")
			}
			check(t, errors.Join(first.Discard(), <-flushed))
		}
	})
}
