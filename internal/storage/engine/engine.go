// Package engine does the I/O of one store's disk, so that the store's loop does none.
//
// Each kind of I/O has a queue of its own: writes to Pebble, Pebble's
// syncs, the journal, reads of logs, and measurements. So a Raft append does not
// wait for the machine's data to sync. A watchdog times each operation but the last
// kind, and the engine counts as stalled while any is overdue.
//
// An [Engine] is for any goroutine, and its calls wait. The loop uses it through a
// [Committer] and its [Log]s, whose calls return at once and are answered by events.
//
// Pebble is written by one goroutine at a time, in the order of the calls. If a write fails, the
// disk drops all later ones. So a caller may rely on a queued write as if it were made,
// except to read it back.
package engine

import (
	"context"
	"sync/atomic"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// Engine runs the operations on one disk.
type Engine struct {
	// OnSync must be set before the first write.
	OnSync SyncObservers

	disk *disk.Disk

	writer, syncer, journaler, reader queue
	watchdog                          *watchdog

	space  gauge[Space]
	pebble gauge[PebbleStats]
	syncs  atomic.Uint64
}

// New returns an engine. It has goroutines only while it has work.
func New(d *disk.Disk) *Engine {
	e := &Engine{disk: d, watchdog: &watchdog{bell: base.NewBell()}}
	for _, q := range [...]*queue{&e.writer, &e.syncer, &e.journaler, &e.reader} {
		q.watch = e.NewWatch()
	}
	e.space.measure = e.measureSpace
	e.pebble.measure = e.measurePebble
	_, _ = e.Space(context.Background()) // If that fails, the space is unknown for now.
	return e
}

// Close returns once all that is queued has been done. It leaves the disk open.
func (e *Engine) Close() {
	e.writer.close() // It goes first, since it gives the syncer work.
	e.syncer.close()
	e.journaler.close()
	e.reader.close()
	e.space.queue.close()
	e.pebble.queue.close()
}

// Disk returns the disk, for reading. Every write must go through the engine.
func (e *Engine) Disk() *disk.Disk { return e.disk }

// Stalled reports whether some operation has been running for StallAfter.
func (e *Engine) Stalled() bool { return e.watchdog.overdue.Load() > 0 }

// StallChanged rings when Stalled may have changed.
func (e *Engine) StallChanged() base.Bell { return e.watchdog.bell }

// Syncs returns how many of this run's syncs have ended with something waiting for them.
// That is what counts in the store's lineage.
func (e *Engine) Syncs() uint64 { return e.syncs.Load() }

// Write commits b and closes it. A later sync makes it durable.
func (e *Engine) Write(b disk.Batch) error {
	return e.writer.do(context.Background(), func() error { return e.disk.Write(b, false) })
}

// Barrier returns once a read would see every write that was queued before the call.
func (e *Engine) Barrier(ctx context.Context) error { return e.writer.do(ctx, e.disk.Err) }

// Ingest makes the write that t holds, atomically and durably.
func (e *Engine) Ingest(ctx context.Context, t *disk.Tables) error {
	if err := t.Finish(); err != nil {
		return err
	}
	if err := t.AwaitSlot(ctx); err != nil {
		return err
	}
	// An ingest bypasses Pebble's log, and must not outlive a write that came before it.
	synced := make(chan struct{})
	if !e.writer.add(func() { e.startSync(e.disk.Batch(), func() { close(synced) }) }) {
		return errClosed
	}
	<-synced
	return e.writer.do(context.Background(), func() error { return t.Ingest(ctx, keys.Bounds{}) })
}

// startSync commits b on the writer's goroutine. The syncer's goroutine waits for it to be
// durable and then calls ended, which must check whether the disk has failed.
func (e *Engine) startSync(b disk.Batch, ended func()) {
	err := e.disk.StartSync(b)
	synced := timeSync(e.OnSync.Pebble)
	e.syncer.add(func() {
		if err == nil {
			err = b.SyncWait()
			synced()
		}
		e.disk.Fail(errors.Join(err, b.Close()))
		ended()
	})
}

// WorthIngesting reports whether a write of this size should be made as Tables. When
// compactions fall behind, none should: Pebble holds back only ordinary writes.
func (e *Engine) WorthIngesting(size int) bool {
	if !e.disk.Large(size) {
		return false
	}
	var behind bool
	err := e.writer.do(context.Background(), func() error {
		behind = e.disk.CompactionsBehind()
		return nil
	})
	return err == nil && !behind
}

// FlushMemTable returns once all that has been written is in tables.
func (e *Engine) FlushMemTable() error {
	var flushed <-chan struct{}
	err := e.writer.do(context.Background(), func() (err error) {
		flushed, err = e.disk.AsyncFlush()
		return err
	})
	if err != nil {
		return err
	}
	select {
	case <-flushed:
	case <-e.disk.Failed():
	}
	return e.disk.Err()
}
