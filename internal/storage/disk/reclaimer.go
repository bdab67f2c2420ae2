package disk

import (
	"context"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
)

const (
	// reclaimAfter is the wait before each look for garbage.
	reclaimAfter = 10 * time.Second
	// busyBytes is how much a disk must write in that wait to be left to Pebble's compactions.
	busyBytes = 10 << 20
	// idleBytes is how much it may write and still count as idle.
	idleBytes = 64 << 10
	// sampleBytes is how much of its new tables one look may read.
	sampleBytes = 1 << 30
)

// reclaimer gives back the space of what was overwritten or deleted. Pebble flushes and
// compacts only as new writes push it to, and deletions are too small to push.
//
// Its goroutine sleeps until the disk is written. Once the writes have died down, it looks
// for garbage, has Pebble compact that, and sleeps again. It keeps nothing on the disk, so
// it also looks once after opening.
type reclaimer struct {
	written base.Bell
	stop    context.CancelFunc // Nil if it was never started.
	runner  sync.WaitGroup

	// hides has what each table was found to hide. The goroutine owns it.
	hides map[pebble.TableNum]amount

	mu        sync.Mutex
	bytes     int    // Written since the goroutine last asked.
	unflushed sample // Of the batches since its last flush. Pebble may have flushed some itself.
}

// noteBatch is told of each batch before it is committed.
func (r *reclaimer) noteBatch(b Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes += b.Len()
	r.unflushed.offerBatch(b)
	r.written.Ring()
}

// noteIngest is told of each ingest.
func (r *reclaimer) noteIngest(info pebble.TableIngestInfo) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range info.Tables {
		r.bytes += int(t.Size)
	}
	r.written.Ring()
}

// takeBytes returns how much was written since it was last called.
func (r *reclaimer) takeBytes() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	bytes := r.bytes
	r.bytes = 0
	return bytes
}

func (d *Disk) startReclaimer() {
	ctx, stop := context.WithCancel(d.failed)
	d.reclaimer.stop = stop
	d.reclaimer.runner.Go(func() { d.runReclaimer(ctx) })
}

func (r *reclaimer) close() {
	if r.stop != nil {
		r.stop()
		r.runner.Wait()
	}
}

func (d *Disk) runReclaimer(ctx context.Context) {
	r := &d.reclaimer
	for {
		select {
		case <-time.After(reclaimAfter):
		case <-ctx.Done():
			return
		}
		written := r.takeBytes()
		if written >= busyBytes {
			continue
		}
		active, share := written > idleBytes, idleShare
		if active {
			share = activeShare
		}
		again, err := d.reclaim(ctx, share)
		if err != nil && ctx.Err() == nil {
			d.log.Debug("space cannot be reclaimed", errs.Attr(err))
		}
		if again || active {
			continue
		}
		select {
		case <-r.written:
		case <-ctx.Done():
			return
		}
	}
}

// reclaim takes one step towards leaving less than this share of garbage. It reports whether
// another is needed even if nothing more is written.
func (d *Disk) reclaim(ctx context.Context, share float64) (again bool, _ error) {
	if d.Damaged() { // Compactions would fail. The removal of the damage is a write.
		return false, nil
	}
	tables, err := d.strata()
	if err != nil {
		return false, err
	}
	flush, err := d.worthFlushing(ctx, tables, share/4) // It comes on top of what the tables hide.
	if err != nil {
		return false, err
	}
	if flush { // Pebble loads the new tables' statistics in the background, so they wait for the next step.
		d.reclaimer.mu.Lock()
		d.reclaimer.unflushed = sample{}
		d.reclaimer.mu.Unlock()
		return true, d.shedLogs(ctx)
	}
	complete, err := d.findHidden(ctx, tables)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist), err // A compaction has replaced the table.
	}
	for _, span := range wastefulSpans(tables, share) {
		if err := d.db.Compact(ctx, span.Start, span.End, true); err != nil {
			return false, err
		}
		// Each span flushes the memtable if they overlap, and then rewrites all that is under that.
		if d.reclaimer.takeBytes() > 0 {
			return true, nil
		}
	}
	return !complete, nil
}

// worthFlushing reports whether the write-ahead logs, or what the memtable hides, are this
// share of the store. Flushing a trickle of writes for less would only make work for compactions.
func (d *Disk) worthFlushing(ctx context.Context, tables []*stratum, share float64) (bool, error) {
	size := totalSize(tables)
	enough := max(leastGarbage, share*size)
	logs, err := d.logBytes()
	if err != nil || float64(logs) >= enough {
		return err == nil, err
	}
	if size < enough {
		return false, nil
	}
	d.reclaimer.mu.Lock()
	unflushed := d.reclaimer.unflushed
	d.reclaimer.mu.Unlock()
	hidden, err := d.hiddenBy(ctx, unflushed)
	var all amount
	for _, t := range tables {
		all.entries += t.holds.entries
		all.bytes += t.holds.bytes
	}
	return size*hidden.shareOf(all) >= enough, err
}

// findHidden fills in what each table hides, and reports whether all are then known. A table
// is read only once, since what it hides stays until a compaction replaces them both.
func (d *Disk) findHidden(ctx context.Context, tables []*stratum) (complete bool, _ error) {
	known := map[pebble.TableNum]amount{}
	for _, t := range tables {
		if hides, ok := d.reclaimer.hides[t.number]; ok {
			known[t.number] = hides
		}
	}
	d.reclaimer.hides = known

	complete = !slices.ContainsFunc(tables, func(t *stratum) bool { return t.holds == amount{} })
	var read float64
	for _, t := range tables {
		if _, ok := known[t.number]; !ok && len(t.beneath) > 0 {
			if read >= sampleBytes {
				complete = false
				continue
			}
			read += t.size
			writes, err := d.sampleTable(ctx, t.Table)
			if err != nil {
				return false, err
			}
			hides, err := d.hiddenBy(ctx, writes)
			if err != nil {
				return false, err
			}
			known[t.number] = hides
		}
		t.hides = known[t.number]
	}
	return complete, nil
}

// strata returns the live tables, newest first, from what Pebble has of them in memory.
func (d *Disk) strata() ([]*stratum, error) {
	levels, err := d.db.SSTables()
	if err != nil {
		return nil, err
	}
	var runs [][]*stratum
	for _, t := range slices.Backward(levels[0]) { // These may overlap, and are in order of age.
		runs = append(runs, []*stratum{d.stratumOf(t)})
	}
	for _, level := range levels[1:] {
		var run []*stratum
		for _, t := range level {
			run = append(run, d.stratumOf(t))
		}
		runs = append(runs, run)
	}
	return stack(runs), nil
}

func (d *Disk) stratumOf(t pebble.SSTableInfo) *stratum {
	stats := t.TableStats
	return &stratum{
		Table:     d.tableOf(t),
		size:      float64(max(t.Size, 1)),
		holds:     amount{entries: float64(stats.NumEntries), bytes: float64(stats.RawKeySize + stats.RawValueSize)},
		deletions: float64(stats.NumDeletions),
		clears:    float64(stats.RangeDeletionsBytesEstimate),
	}
}
