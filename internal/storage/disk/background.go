package disk

import (
	"sync"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/errs"
)

// statsPause is how long Pebble's loading of table statistics waits after it has met damage.
const statsPause = 10 * time.Second

// background decides what the errors of Pebble's own goroutines do. Damage to a table
// leaves the disk working. Any other error fails it.
type background struct {
	disk *Disk
	// compactionErrors is the set of errors that compactionEnded has dealt with, and that
	// Pebble has yet to repeat to failed.
	compactionErrors sync.Map
}

func (d *Disk) newListener() *pebble.EventListener {
	b := &background{disk: d}
	return &pebble.EventListener{
		DataCorruption:  d.corruptionMet, // The default would end the process.
		BackgroundError: b.failed,
		CompactionEnd:   b.compactionEnded,
		FlushEnd:        b.flushEnded,
		TableIngested:   b.tableIngested,
		WriteStallBegin: func(pebble.WriteStallBeginInfo) { d.stalls.begin() },
		WriteStallEnd:   d.stalls.end,
	}
}

func (b *background) compactionEnded(info pebble.CompactionInfo) {
	switch {
	case info.Err == nil:
		b.disk.compactor.resume()
	case IsDamage(info.Err):
		b.compactionErrors.Store(info.Err, nil)
		b.disk.compactor.pause()
	}
}

func (b *background) tableIngested(info pebble.TableIngestInfo) {
	b.disk.tableIngested(info)
	b.disk.reclaimer.noteIngest(info)
}

func (b *background) flushEnded(info pebble.FlushInfo) {
	b.disk.flushed.Store(true)
	b.disk.flushEnded(info)
	if IsDamage(info.Err) { // No later write can be flushed before this one is.
		b.disk.Fail(errors.Wrap(info.Err, "flushing"))
	}
}

// failed is called with Pebble's lock held for a flush or a compaction, and must not wait
// then. The loading of statistics calls it without the lock, and tries again as soon as
// it returns.
func (b *background) failed(err error) {
	d := b.disk
	if !IsDamage(err) {
		d.Fail(errors.Wrap(err, "background work"))
		return
	}
	_, ofCompaction := b.compactionErrors.LoadAndDelete(err)
	if ofCompaction || d.Err() != nil {
		return
	}
	d.log.Debug("a table's statistics cannot be read", errs.Attr(err))
	select {
	case <-time.After(statsPause):
	case <-d.Failed():
	case <-d.compactor.ctx.Done(): // Pebble is closing, and waits for this goroutine.
	}
}
