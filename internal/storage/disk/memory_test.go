package disk

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

func TestCacheBytesIsLeftForBlocks(t *testing.T) {
	const cacheBytes = 8 << 20
	d, err := Open(Options{FS: vfs.NewMem(), Dir: dir, Logger: slog.New(slog.DiscardHandler), CacheBytes: cacheBytes})
	check(t, err)
	defer func() { check(t, d.Close()) }()
	writeBatches(t, d, 0, 3*cacheBytes>>10, 1, noise(1<<10))
	flush(t, d)
	check(t, Scan(d.Reader(), keys.Bounds{}, func(_, _ []byte) bool { return true }))
	m := d.Metrics()
	if m.BlockCache.Size < cacheBytes*9/10 {
		t.Errorf("only %d bytes of blocks are cached", m.BlockCache.Size)
	}
	if all := uint64(m.BlockCache.Size) + m.MemTable.Size + m.MemTable.ZombieSize; all > cacheBytes*8/5 {
		t.Errorf("the blocks and the memtables take %d bytes", all)
	}
}

func TestMemTablesFollowTheCache(t *testing.T) {
	for _, c := range []struct{ asked, memTable, cache int64 }{{0, 64, 384}, {4, 1, 6}, {128, 32, 192}, {4096, 64, 4224}} {
		memTable, cache := Options{CacheBytes: c.asked << 20}.memory()
		if int64(memTable) != c.memTable<<20 || cache != c.cache<<20 {
			t.Errorf("%+v, in MiB: got %d and %d", c, memTable>>20, cache>>20)
		}
	}
}
