package engine

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
)

// Committer gathers the writes of one goroutine, its owner, into one write to Pebble
// and one frame of the journal for each round of work. No method waits.
type Committer struct {
	engine  *Engine
	post    func(event func()) // Runs event on the owner's goroutine.
	journal *raftlog.Journal
	pending write
	// journaled holds the logs that have records in the journal which Pebble lacks.
	journaled map[*Log]struct{}

	durability
	// The journal's open segment may be written once reclaimed is reached, and the
	// segment after it once reclaiming is.
	reclaimed, reclaiming point
}

// write is one atomic write to Pebble.
type write struct {
	clear []keys.Bounds // What is within these is deleted first.
	batch disk.Batch    // Zero until it is asked for.
	after []func()      // For the owner's goroutine, once a read would see the write.
}

// NewCommitter returns the one committer of e. post must not wait.
func NewCommitter(e *Engine, journal *raftlog.Journal, post func(event func())) *Committer {
	return &Committer{engine: e, post: post, journal: journal, journaled: map[*Log]struct{}{}}
}

// Batch returns the pending write, which Commit or EndRound will queue.
func (c *Committer) Batch() disk.Batch {
	if c.pending.batch.Batch == nil {
		c.pending.batch = c.engine.disk.Batch()
	}
	return c.pending.batch
}

// Journal implements raftlog.Writes.
func (c *Committer) Journal() *raftlog.Journal { return c.journal }

// Clear has the pending write begin by deleting all that is within bounds.
func (c *Committer) Clear(bounds ...keys.Bounds) {
	c.Batch()
	c.pending.clear = append(c.pending.clear, bounds...)
}

// AfterWrite has the owner run call once a read would see all that is written so far.
func (c *Committer) AfterWrite(call func()) { c.pending.after = append(c.pending.after, call) }

// Commit queues the pending write. A later sync makes it durable.
func (c *Committer) Commit() {
	if c.pending.batch.Batch == nil && len(c.pending.after) == 0 {
		return
	}
	c.unsynced = c.unsynced || c.pending.batch.Batch != nil
	c.queue(func(b disk.Batch) {
		if b.Batch != nil {
			_ = c.engine.disk.Write(b, false) // An error has failed the disk.
		}
	})
}

// Ingest is Commit for a pending write that is to be part of an ingest. On the writer's
// goroutine, ingest must make and close the write, or else the disk fails.
func (c *Committer) Ingest(ingest func(disk.Batch) error) {
	c.Batch()
	c.queue(func(b disk.Batch) {
		d := c.engine.disk
		// An ingest bypasses Pebble's log, and must not outlive a write that came before it.
		_ = d.Write(d.Batch(), true) // An error has failed the disk, which ingest will see.
		d.Fail(ingest(b))
	})
}

// queue takes the pending write, and has the writer's goroutine pass it to commit.
func (c *Committer) queue(commit func(disk.Batch)) {
	w, d := c.pending, c.engine.disk
	c.pending = write{}
	c.engine.writer.add(func() {
		commit(w.withClearing(d))
		for _, call := range w.after {
			c.answer(call)
		}
	})
}

// withClearing returns the write as one batch. It reads the disk.
func (w write) withClearing(d *disk.Disk) disk.Batch {
	if len(w.clear) == 0 {
		return w.batch
	}
	b := d.Batch()
	d.Clear(b, w.clear...)
	d.Fail(errors.Join(b.Apply(w.batch.Batch, nil), w.batch.Close()))
	return b
}

// answer posts the event of an operation that has ended, unless the disk has failed.
// It is for the engine's goroutines.
func (c *Committer) answer(event func()) {
	if c.engine.disk.Err() == nil {
		c.post(event)
	}
}

// JournalBacklog returns the bytes that wait for the journal's next frame.
func (c *Committer) JournalBacklog() int { return c.journal.Pending() }

// EndRound queues what the round has written, and starts the syncs that it can.
func (c *Committer) EndRound() {
	if c.journal.Pending() > 0 && c.frames.idle() && c.reached(c.reclaimed) {
		c.writeFrame()
	}
	if c.syncWanted && c.syncs.idle() {
		c.startSync()
	} else {
		c.Commit()
	}
}

// writeFrame seals the journal's open frame and queues it. If that ends a segment, it
// moves to Pebble what the logs still have in the segment that is to be reused.
func (c *Committer) writeFrame() {
	frame, reclaim := c.journal.Seal()
	c.frames.started++
	c.engine.journaler.add(func() {
		synced := timeSync(c.engine.OnSync.Journal)
		c.engine.disk.Fail(frame.Write())
		synced()
		c.answer(c.frameEnded)
	})
	if reclaim == 0 {
		return
	}
	for l := range c.journaled {
		l.spill(reclaim)
	}
	c.journal.Reclaimed(c.Batch(), reclaim)
	c.reclaimed = c.reclaiming
	c.coverPebble(&c.reclaiming)
}

// Tick does what need not be done in every round. It records how far the journal is
// durable. It also syncs what nothing waits for, so that a crash brings back no replica
// that went long ago. It must be called for as long as NeedsTick.
func (c *Committer) Tick() {
	c.journal.SaveEnd(c.Batch)
	c.Commit()
	c.syncWanted = c.syncWanted || c.unsynced
}

// NeedsTick reports whether Pebble has been written since its last sync began.
func (c *Committer) NeedsTick() bool { return c.unsynced }

// Close queues the last write, and with sync makes it durable by the time that the
// engine has closed.
func (c *Committer) Close(sync bool) {
	c.journal.SaveEnd(c.Batch)
	c.Batch()
	c.queue(func(b disk.Batch) { _ = c.engine.disk.Write(b, sync) }) // An error has failed the disk.
}
