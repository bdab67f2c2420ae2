package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

const filled = 200

func dataKey(i int) []byte { return keys.AppendData(nil, fmt.Appendf(nil, "k%03d", i)) }

func flush(t *testing.T, d *Disk) {
	t.Helper()
	flushed, err := d.AsyncFlush()
	check(t, err)
	<-flushed
}

func setKeys(t *testing.T, d *Disk, numbers ...int) {
	t.Helper()
	b, padding := d.Batch(), noise(1000) // It does not compress, so spoil can find the values.
	for _, i := range numbers {
		b.Put(dataKey(i), fmt.Appendf(nil, "<%03d>%s", i, padding(i)))
	}
	check(t, d.Write(b, true))
}

// fill makes a closed store with one table of several blocks, and returns its path.
func fill(t *testing.T, files vfs.FS) string {
	d, err := open(files)
	check(t, err)
	var all []int
	for i := range filled {
		all = append(all, i)
	}
	setKeys(t, d, all...)
	flush(t, d)
	tables, err := d.Tables()
	check(t, errors.Join(err, d.Close()))
	return tables[0].Path
}

// spoil flips a bit in the value of the ith key.
func spoil(t *testing.T, files vfs.FS, path string, i int) {
	f, err := files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	check(t, err)
	data, err := io.ReadAll(f)
	check(t, err)
	_, err = f.WriteAt([]byte{'<' ^ 1}, int64(bytes.Index(data, fmt.Appendf(nil, "<%03d>", i))))
	check(t, errors.Join(err, f.Sync(), f.Close()))
}

// ingestFrom replaces the keys from the ith on. It overlaps the memtable, so Pebble would queue it.
func ingestFrom(t *testing.T, d *Disk, i int) error {
	setKeys(t, d, filled+1)
	tables := d.NewTables(Received)
	defer func() { check(t, tables.Discard()) }()
	check(t, tables.Next())
	check(t, tables.Set(dataKey(filled+1), nil))
	return tables.Ingest(t.Context(), keys.Bounds{Start: dataKey(i), End: keys.Data.All().End})
}

func TestExciseOfTheDamageLeavesTheRestReadable(t *testing.T) {
	for _, i := range []int{0, filled / 2, filled - 1} {
		files := vfs.NewMem()
		spoil(t, files, fill(t, files), i)
		d, err := open(files)
		check(t, err)
		if _, _, err := Get(d.Reader(), dataKey(i)); !IsDamage(err) {
			t.Fatalf("reading key %d gave %v", i, err)
		}
		all, err := d.Damage(t.Context())
		if check(t, err); len(all) != 1 || !all[0].Contains(dataKey(i)) {
			t.Fatalf("the damage at key %d is %q", i, all)
		}
		check(t, d.Excise(all[0].Bounds))
		left := 0
		check(t, Scan(d.Reader(), keys.Bounds{}, func(_, _ []byte) bool { left++; return true }))
		all, err = d.Damage(t.Context())
		if check(t, err); len(all) > 0 || d.Damaged() || left < filled-35 {
			t.Errorf("after damage at key %d, there are %d keys and the damage %q", i, left, all)
		}
		check(t, d.Close())
	}
}

func TestIngestThatMeetsDamageChangesNothing(t *testing.T) {
	files := vfs.NewMem()
	spoil(t, files, fill(t, files), 100)
	d, err := open(files)
	check(t, err)
	b := d.Batch()
	b.DropAll(keys.Bounds{Start: dataKey(10), End: dataKey(190)}) // It hides the damage from iterators.
	check(t, d.Write(b, true))
	if err := ingestFrom(t, d, 100); !IsDamage(err) {
		t.Errorf("the ingest gave %v", err)
	}
	check(t, put(d, "after"))
	check(t, d.Close())
	wantKey(t, files, "after")
	wantFirstKey(t, files)
}

func wantFirstKey(t *testing.T, files vfs.FS) {
	t.Helper()
	d, err := open(files)
	check(t, err)
	if _, found, err := Get(d.Reader(), dataKey(0)); !found {
		t.Errorf("a key outside the wipe is lost: %v", err)
	}
	check(t, d.Close())
}

// Pebble ignores an error at the end of a wipe, and drops the rest of the table.
func TestReadThatFailsAfterTheProbeLosesNoKeys(t *testing.T) {
	for _, fault := range []string{"error", "flipped bit"} {
		t.Run(fault, func(t *testing.T) {
			files := vfs.NewMem()
			path := fill(t, files)
			var probed atomic.Bool
			d, err := open(errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
				switch {
				case op.Kind == errorfs.OpLink && fault == "error":
					probed.Store(true)
				case op.Kind == errorfs.OpLink:
					spoil(t, files, path, 100)
				case op.Kind == errorfs.OpFileReadAt && op.Path == path && op.Offset < 150_000 && probed.Load():
					return errorfs.ErrInjected
				}
				return nil
			})))
			check(t, err)
			tables := d.NewTables(Received)
			check(t, tables.Next())
			check(t, tables.Set(dataKey(100), nil))
			if err := tables.Ingest(t.Context(), keys.Bounds{Start: dataKey(100), End: dataKey(filled)}); err == nil {
				t.Error("the ingest succeeded")
			}
			check(t, tables.Discard())
			_ = d.Close() // It has failed.
			wantFirstKey(t, files)
		})
	}
}

// Pebble would try for ever to flush the ingest, inside Open.
func TestQueuedIngestThatWouldMeetDamageIsRefused(t *testing.T) {
	files := vfs.NewCrashableMem()
	path, crashed := fill(t, files), make(chan struct{})
	d, err := open(errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && files.PathDir(op.Path) == dir && strings.HasSuffix(op.Path, ".sst") {
			<-crashed
		}
		return nil
	})))
	check(t, err)
	check(t, ingestFrom(t, d, 100))
	after := files.CrashClone(vfs.CrashCloneCfg{})
	close(crashed)
	check(t, d.Close())

	spoil(t, after, path, 100)
	if _, err := open(after); !IsDamage(err) {
		t.Errorf("opening gave %v", err)
	}
}

func TestWritesWaitForCompactionsThatAreBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files, released := vfs.NewMem(), make(chan struct{})
		path := fill(t, files)
		var holding atomic.Bool
		d, err := open(errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileReadAt && op.Path == path && holding.Load() {
				<-released
			}
			return nil
		})))
		check(t, err)
		synctest.Wait()
		holding.Store(true) // From here on, only a compaction reads that table.
		var writes atomic.Int32
		go func() {
			for range 2 * throttleSublevels {
				setKeys(t, d, 0, filled)
				flush(t, d)
				writes.Add(1)
				time.Sleep(time.Millisecond)
			}
		}()
		time.Sleep(time.Minute)
		held := writes.Load()
		close(released)
		time.Sleep(time.Minute)
		if held > throttleSublevels || writes.Load() != 2*throttleSublevels {
			t.Errorf("%d writes were made while the compaction was held, and %d in all", held, writes.Load())
		}
		check(t, d.Close())
	})
}
