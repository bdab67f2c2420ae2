package disk

import (
	"context"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// ingests is a slot that lets one ingest happen at a time.
//
// If an ingest overlaps the memtable, Pebble returns at once and queues the ingest
// behind that memtable's flush. A later ingest would wait for the queue inside Pebble.
// That wait holds up every write, and never ends if the disk fails. So the slot stays
// taken until Pebble has flushed the queued ingest.
type ingests struct {
	// first counts the Tables that have priority by GoFirst. AwaitSlot waits while any do.
	first atomic.Int32
	// count is one for the Tables that has the slot, plus one for an ingest that Pebble
	// has queued. The slot is free at zero.
	count atomic.Int32
	// noQueue keeps Pebble from queueing the ingest that has the slot: see Disk.unqueued.
	noQueue atomic.Bool
	// wipe is what the ingest that has the slot wipes, or nil: see Disk.beginWipe.
	wipe atomic.Pointer[keys.Bounds]
	// ended wakes AwaitSlot when count or first falls.
	ended base.Signal
	// IngestEnded rings when Tables.Reserve may succeed where it has failed.
	IngestEnded base.Bell
}

func (i *ingests) end() {
	wipe := i.wipe.Load()
	if i.count.Add(-1) == 0 {
		i.wipe.CompareAndSwap(wipe, nil) // The slot may have its next holder already.
	}
	i.ended.Raise()
	i.IngestEnded.Ring()
}

func (i *ingests) tableIngested(info pebble.TableIngestInfo) {
	if len(info.Tables) > 0 && info.Tables[0].Level < 0 {
		i.count.Add(1)
	}
}

func (i *ingests) flushEnded(info pebble.FlushInfo) {
	if info.Ingest && info.Err == nil {
		i.end()
	}
}

// Reserve takes the slot if it is free, and reports whether t has it.
func (t *Tables) Reserve() bool {
	t.reserved = t.reserved || t.disk.count.CompareAndSwap(0, 1)
	return t.reserved
}

// GoFirst gives t priority for the slot, or takes it away. While t has priority, the
// goroutines in AwaitSlot leave the slot free for t's Reserve, which they would
// otherwise always beat. Nothing that the caller waits for may need an ingest meanwhile.
func (t *Tables) GoFirst(first bool) {
	if first && !t.first {
		t.disk.first.Add(1)
	} else if !first && t.first {
		t.disk.first.Add(-1)
		t.disk.ended.Raise()
	}
	t.first = first
}

func (t *Tables) release() {
	t.GoFirst(false)
	if t.reserved {
		t.reserved = false
		t.disk.end()
	}
}

// AwaitSlot returns once Reserve has succeeded.
func (t *Tables) AwaitSlot(ctx context.Context) error {
	for {
		ended := t.disk.ended.Next()
		if t.reserved || t.disk.first.Load() == 0 && t.Reserve() {
			return nil
		}
		select {
		case <-ended:
		case <-t.disk.Failed():
			return t.disk.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Ingest makes the write, atomically and durably, once it has the slot. If wipe is not
// zero, all that was within it goes. Earlier writes do not become durable with it.
// If it meets damage, it changes nothing. Any other error fails the disk, since there is
// no telling how much of the write was made.
func (t *Tables) Ingest(ctx context.Context, wipe keys.Bounds) error {
	defer t.release()
	if err := t.Finish(); err != nil {
		return err
	}
	if err := t.AwaitSlot(ctx); err != nil {
		return err
	}
	if err := t.disk.Err(); err != nil {
		return err
	}
	d := t.disk
	if wipe.Start != nil {
		if err := d.beginWipe(wipe); err != nil {
			return d.failUnlessDamage(err)
		}
	}
	ingest := func() error { return d.ingest(ctx, t.paths, wipe) }
	if d.Probe(keys.Bounds{}, t.starts...) != nil {
		return d.failUnlessDamage(d.unqueued(ingest))
	}
	return d.failUnlessDamage(ingest())
}

func (d *Disk) ingest(ctx context.Context, tables []string, wipe keys.Bounds) error {
	defer d.iters.writes.Add(1)
	if wipe.Start == nil {
		return d.db.Ingest(ctx, tables)
	}
	_, err := d.db.IngestAndExcise(ctx, tables, nil, nil, pebble.KeyRange(wipe))
	return err
}
