package disk

import (
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
)

const (
	// blockBytes is the size of a block before compression. A read past the cache expands a
	// whole one. Larger ones hardly compress better, and smaller ones slow down moves.
	blockBytes = 16 << 10
	// rawBlockBytes is for a bulk write that does not compress. Its cost is mostly per block,
	// and a read has nothing to expand.
	rawBlockBytes = 32 << 10
)

// levelOptions is the same for each level, since an ingested table may stay in any for ever.
//
// The codec is MinLZ, or Snappy where that is faster or the table's format lacks MinLZ. Both
// soon give up on noise, and a block that they shrink by under 12% is stored as it is. Zstandard
// would save a further quarter, but halves the speed of a move even if it saves nothing.
func levelOptions() pebble.LevelOptions {
	return pebble.LevelOptions{
		BlockSize:      blockBytes,
		IndexBlockSize: 256 << 10,
		FilterPolicy:   bloom.FilterPolicy(10),
		Compression:    func() *sstable.CompressionProfile { return sstable.FastestCompression },
	}
}

// blockBytesAfter returns the size of blocks for the table that follows w, which holds so
// many bytes of keys and values.
func blockBytesAfter(w *sstable.Writer, held int) int {
	if w.Raw().EstimatedSize() > uint64(held-held/8) {
		return rawBlockBytes
	}
	return blockBytes
}
