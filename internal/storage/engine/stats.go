package engine

import (
	"context"
	"time"
)

// statsWait is how long PebbleStats waits for Pebble.
const statsWait = 250 * time.Millisecond

// PebbleStats is what an operator needs of Pebble's metrics.
type PebbleStats struct {
	ReadAmplification, L0Sublevels int
	CompactionDebt, DiskBytes      uint64
	CacheHits, CacheMisses         int64 // Of the block cache, since the disk was opened.
}

func (e *Engine) measurePebble() (PebbleStats, error) {
	m := e.disk.Metrics()
	return PebbleStats{
		ReadAmplification: m.ReadAmp(), L0Sublevels: int(m.Levels[0].Sublevels),
		CompactionDebt: m.Compact.EstimatedDebt, DiskBytes: m.DiskSpaceUsage(),
		CacheHits: m.BlockCache.Hits, CacheMisses: m.BlockCache.Misses,
	}, nil
}

// PebbleStats asks Pebble, which does not answer while it syncs its manifest. If that
// takes long, or the engine has closed, it returns the last answer.
func (e *Engine) PebbleStats() PebbleStats {
	stats, _ := e.pebble.read(context.Background(), statsWait) // Neither can fail.
	return stats
}

// SyncObservers are told how long each sync has taken, on the engine's goroutines. They
// must not block. One that is nil costs nothing.
type SyncObservers struct{ Journal, Pebble func(took time.Duration) }

// timeSync begins to time a sync for observe. The caller calls synced once that has ended.
func timeSync(observe func(time.Duration)) (synced func()) {
	if observe == nil {
		return func() {}
	}
	began := time.Now()
	return func() { observe(time.Since(began)) }
}
