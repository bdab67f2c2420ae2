package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// values gives the value of the ith key. Nil stands for a deletion.
type values func(i int) []byte

func deletions(int) []byte { return nil }

// noise returns values that do not compress.
func noise(size int) values {
	random := rand.NewChaCha8([32]byte{})
	return func(int) []byte {
		value := make([]byte, size)
		_, _ = random.Read(value) // It never fails.
		return value
	}
}

func wideKey(i int) []byte { return keys.AppendData(nil, fmt.Appendf(nil, "k%08d", i)) }

// writeBatches writes each step'th key from first to before end, through the memtable.
func writeBatches(t *testing.T, d *Disk, first, end, step int, value values) {
	t.Helper()
	for i := first; i < end; {
		b := d.Batch()
		for ; i < end && b.Len() < 64<<10; i += step {
			if v := value(i); v != nil {
				b.Put(wideKey(i), v)
			} else {
				b.Drop(wideKey(i))
			}
		}
		check(t, d.Write(b, false))
	}
}

// writeTables is writeBatches by way of an ingest.
func writeTables(t *testing.T, d *Disk, first, end, step int, value values) {
	t.Helper()
	tables := d.NewTables(Flushed)
	for i := first; i < end; i += step {
		v := value(i)
		check(t, tables.Fit(wideKey(i), v))
		if v != nil {
			check(t, tables.Set(wideKey(i), v))
		} else {
			check(t, tables.Delete(wideKey(i)))
		}
	}
	check(t, errors.Join(tables.Ingest(t.Context(), keys.Bounds{}), tables.Discard()))
}

// bytesOnDisk returns the size of the store's tables, logs and other files.
func bytesOnDisk(t *testing.T, d *Disk) (total int) {
	t.Helper()
	names, err := d.FS.List(d.Dir)
	check(t, err)
	for _, name := range names {
		if info, err := d.FS.Stat(d.FS.PathJoin(d.Dir, name)); err == nil {
			total += int(info.Size())
		}
	}
	return total
}
