package disk

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// text returns values that compress.
func text(size int) values {
	return func(i int) (value []byte) {
		for line := 0; len(value) < size; line++ {
			value = fmt.Appendf(value, "this is line %d of the value of key %d\n", line, i)
		}
		return value
	}
}

func TestTablesAreCompressedAsTheyAreWritten(t *testing.T) {
	const total = 512 << 10
	for name, c := range map[string]struct {
		write writer
		size  int
	}{"flushed": {writeBatches, 1 << 10}, "ingested": {writeTables, 1 << 10}, "in rows": {writeTables, 256 << 10}} {
		d, err := open(vfs.NewMem())
		check(t, err)
		c.write(t, d, 0, total/c.size, 1, text(c.size))
		flush(t, d)
		if size := d.Metrics().Total().TablesSize; size > total/2 || liveBytes(t, d) < total {
			t.Errorf("%s: %d bytes take %d", name, liveBytes(t, d), size)
		}
		check(t, d.Close())
	}
}

func TestBulkNoiseGetsLargerBlocks(t *testing.T) {
	const size = 2 << 10
	for want, value := range map[int]values{blockBytes: text(size), rawBlockBytes: noise(size)} {
		d, err := open(vfs.NewMem())
		check(t, err)
		writeTables(t, d, 0, (2*tableBytes+1<<20)/size, 1, value)
		levels, err := d.db.SSTables(pebble.WithProperties())
		check(t, err)
		second := levels[len(levels)-1][1].Properties
		if got := int(second.RawValueSize / second.NumDataBlocks); got < want*3/4 || got > want {
			t.Errorf("the blocks hold %d bytes, want about %d", got, want)
		}
		check(t, d.Close())
	}
}
