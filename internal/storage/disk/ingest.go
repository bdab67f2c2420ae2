package disk

import (
	"context"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// ingests lets one ingest happen at a time.
//
// One that overlaps the memtable returns at once, but is queued behind it. A later
// one would wait inside Pebble for that queue, which holds up every write, and
// never ends if the disk fails. So the turn lasts until the queue is past it.
type ingests struct {
	first atomic.Int32 // How many are to have the turn before any that waits in Ingest.
	count atomic.Int32 // The one that has the turn, and one that is queued.
	ended base.Signal
	// IngestEnded rings when Tables.Reserve may succeed where it has failed.
	IngestEnded base.Bell
}

func (i *ingests) end() {
	i.count.Add(-1)
	i.ended.Raise()
	i.IngestEnded.Ring()
}

func (i *ingests) listen(l *pebble.EventListener) {
	l.TableIngested = func(info pebble.TableIngestInfo) {
		if len(info.Tables) > 0 && info.Tables[0].Level < 0 {
			i.count.Add(1)
		}
	}
	l.FlushEnd = func(info pebble.FlushInfo) {
		if info.Ingest && info.Err == nil {
			i.end()
		}
	}
}

// Reserve reports whether it has the turn, so that Ingest will not wait for one.
func (t *Tables) Reserve() bool {
	t.reserved = t.reserved || t.disk.count.CompareAndSwap(0, 1)
	return t.reserved
}

// GoFirst says whether those that wait in Ingest must leave the turn for Reserve.
// They would otherwise always be quicker. Nothing that the caller waits for may
// need an ingest meanwhile.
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
	if t.GoFirst(false); t.reserved {
		t.reserved = false
		t.disk.end()
	}
}

func (t *Tables) awaitTurn(ctx context.Context) error {
	for ended := t.disk.ended.Next(); !t.reserved && (t.disk.first.Load() > 0 || !t.Reserve()); ended = t.disk.ended.Next() {
		select {
		case <-ended:
		case <-t.disk.Failed():
			return t.disk.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Ingest makes the write, atomically and durably. If wipe is not zero, all that
// was within it goes.
func (t *Tables) Ingest(ctx context.Context, wipe keys.Bounds) error {
	defer t.release()
	if err := t.Finish(); err != nil {
		return err
	} else if err := t.awaitTurn(ctx); err != nil {
		return err
	}
	// An ingest is no barrier for the log of writes, and must not outlive any
	// write that came before it.
	if err := t.disk.Write(t.disk.Batch(), true); err != nil {
		return err
	}
	t.disk.Fail(t.disk.ingest(ctx, t.paths, wipe)) // There is no telling how much of it happened.
	return t.disk.Err()
}
