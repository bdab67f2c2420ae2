package disk

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

const dir = "/data/new/store"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(files vfs.FS) (*Disk, error) {
	return Open(Options{FS: files, Dir: dir, Logger: slog.New(slog.DiscardHandler), MemTableBytes: 1 << 20})
}

func put(d *Disk, key string) error {
	b := d.Batch()
	b.PutNumber([]byte(key), 1)
	return d.Write(b, true)
}

func TestFormatMarker(t *testing.T) {
	for _, c := range []struct{ file, text, refusal string }{
		{"lost+found", "", ""},
		{markerTemp, "rangekit st", ""},
		{marker, "rangekit store format 1\n", ""},
		{marker, "rangekit store format 2\n", ""},
		{marker, "rangekit store format 3\n", ""},
		{marker, "rangekit store format 4\n", "newer format 4"},
		{marker, "rangekit store format 0\n", "foreign"},
		{marker, "", "foreign"},
		{"MANIFEST-000001", "", "foreign"},
	} {
		files := vfs.NewMem()
		check(t, files.MkdirAll(dir, 0o700))
		f, err := files.Create(files.PathJoin(dir, c.file), vfs.WriteCategoryUnspecified)
		check(t, err)
		_, err = f.Write([]byte(c.text))
		check(t, errors.Join(err, f.Close()))
		before := files.String()
		d, err := open(files)
		if c.refusal == "" {
			check(t, err)
			check(t, d.Close())
			if format, err := readMarker(files, dir); format != Format {
				t.Errorf("%+v: it is left at format %d: %v", c, format, err)
			}
		} else if err == nil || !strings.Contains(err.Error(), c.refusal) || files.String() != before {
			t.Errorf("%+v: got %v, and the files\n%s", c, err, files)
		}
	}
}

func TestNewStoreSurvivesAPowerCut(t *testing.T) {
	files := vfs.NewCrashableMem()
	d, err := open(files)
	check(t, err)
	check(t, put(d, "a"))
	after := files.CrashClone(vfs.CrashCloneCfg{})
	check(t, d.Close())
	wantKey(t, after, "a")
}

func wantKey(t *testing.T, files vfs.FS, key string) {
	t.Helper()
	d, err := open(files)
	check(t, err)
	if n, err := d.Number([]byte(key)); n != 1 {
		t.Errorf("%s was lost: %v", key, err)
	}
	check(t, d.Close())
}

// Pebble would end the process on any of these.
func TestFailureIsLatched(t *testing.T) {
	for name, kind := range map[string]errorfs.OpKind{
		"write": errorfs.OpFileWrite, "sync": errorfs.OpFileSyncData, "create": errorfs.OpCreate,
	} {
		t.Run(name, func(t *testing.T) {
			files := vfs.NewMem()
			var armed atomic.Bool
			d, err := open(errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == kind && armed.Swap(false) {
					return errorfs.ErrInjected
				}
				return nil
			})))
			check(t, err)
			check(t, put(d, "before"))
			armed.Store(true)
			if kind == errorfs.OpCreate {
				_, err = d.AsyncFlush()
				check(t, err)
			}
			if err := put(d, "during"); !errors.Is(err, errorfs.ErrInjected) {
				t.Fatalf("got %v from a write to a failed disk", err)
			}
			<-d.Failed()
			frozen := files.String()
			if err := put(d, "after"); !errors.Is(err, errorfs.ErrInjected) || files.String() != frozen {
				t.Errorf("the disk works again, but must stay failed and unchanged: %v", err)
			}
			check(t, d.Close())
			wantKey(t, files, "before")
		})
	}
}
