package disk

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/keys"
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
			if got, _, err := Get(d.DB, fmt.Append(nil, i)); !bytes.Equal(got, value) {
				t.Errorf("%s: value %d differs: %v", source, i, err)
			}
		}
		if left, err := os.ReadDir(d.Staging()); len(left) > 0 || err != nil {
			t.Errorf("%s: staging has %v: %v", source, left, err)
		}
	}
}

func TestTableThatLostAPieceIsNotIngested(t *testing.T) {
	var writes int
	d, err := open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && bytes.Contains([]byte(op.Path), []byte(Flushed)) {
			if writes++; writes == 1 {
				return errorfs.ErrInjected
			}
		}
		return nil
	})))
	check(t, err)
	defer func() { check(t, d.Close()) }()
	tables := d.NewTables(Flushed)
	check(t, errors.Join(tables.Next(), tables.Set([]byte("k"), make([]byte, 2*len(piece{})))))
	if err := tables.Ingest(t.Context(), keys.Bounds{}); !errors.Is(err, errorfs.ErrInjected) || d.Err() != nil {
		t.Errorf("got %v, and the disk has %v", err, d.Err())
	}
	check(t, tables.Discard())
}
