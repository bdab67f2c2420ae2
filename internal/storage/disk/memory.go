package disk

import "cmp"

// The bounds and the default of Options.CacheBytes.
const (
	// MinCacheBytes gives each of the cache's shards room for a few index blocks, and
	// memtables of 1 MiB.
	MinCacheBytes = 4 << 20
	// MaxCacheBytes is more than any machine can spare for one store.
	MaxCacheBytes = 16 << 40

	defaultCacheBytes = 256 << 20
)

// maxMemTableBytes bounds how long a flush takes, and how much a restart replays.
const maxMemTableBytes = 64 << 20

// memory returns the size of a memtable, and the size to give Pebble for its cache.
//
// Pebble takes its memtables out of the cache. A store that is written has two: the open one,
// and one that is being flushed or is kept for reuse. So the cache gets room for those, up to
// half as much again as was asked for.
func (o Options) memory() (memTable uint64, cache int64) {
	blocks := cmp.Or(o.CacheBytes, defaultCacheBytes)
	share := min(max(blocks, MinCacheBytes)/4, maxMemTableBytes)
	memTable = cmp.Or(o.MemTableBytes, uint64(share))
	return memTable, blocks + min(2*int64(memTable), blocks/2)
}
