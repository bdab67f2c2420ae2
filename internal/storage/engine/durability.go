package engine

import (
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// durability is a Committer's account of which writes are durable, and of who waits for
// the rest. The journal and Pebble each run one sync at a time. What is written
// meanwhile shares the next.
type durability struct {
	frames, syncs progress // Of the journal, and of Pebble.
	waiters       []waiter

	unsynced   bool // Pebble has been written since its last sync began.
	syncWanted bool // Its next sync is to begin as soon as it can.
	// syncAwaited says that something waits for that sync, and awaitedSyncs counts the
	// syncs of which that was true. No other counts in the lineage: peers save what they
	// hear of it, so nodes would otherwise keep each other syncing for ever.
	syncAwaited  bool
	awaitedSyncs uint64
}

// progress counts the syncs of the journal or of Pebble.
type progress struct{ started, ended uint64 }

func (p progress) idle() bool { return p.started == p.ended }

// point is reached when the journal and Pebble have each ended so many syncs.
type point struct{ frames, syncs uint64 }

type waiter struct {
	at   point
	call func()
}

func (d *durability) reached(p point) bool {
	return p.frames <= d.frames.ended && p.syncs <= d.syncs.ended
}

// coverJournal moves p on to cover all that is in the journal.
func (c *Committer) coverJournal(p *point) {
	p.frames = c.frames.started
	if c.journal.Pending() > 0 {
		p.frames++
	}
}

// coverPebble moves p on to cover all that is written to Pebble in this round.
func (d *durability) coverPebble(p *point) {
	d.syncWanted = true
	d.syncAwaited = true
	p.syncs = d.syncs.started + 1
}

// SyncSoon has Pebble synced, although nothing waits for that.
func (d *durability) SyncSoon() { d.syncWanted = true }

// AfterSync has the owner run call once all that is written so far is durable.
func (c *Committer) AfterSync(call func()) {
	w := waiter{call: call}
	c.coverJournal(&w.at)
	c.coverPebble(&w.at)
	c.waiters = append(c.waiters, w)
}

// startSync queues the pending write, with a sync of Pebble.
func (c *Committer) startSync() {
	b, awaited := c.Batch(), c.syncAwaited
	if awaited {
		c.awaitedSyncs++
		b.PutNumber(keys.Syncs.Key(), c.awaitedSyncs)
	}
	c.syncs.started++
	c.unsynced = false
	c.syncWanted = false
	c.syncAwaited = false
	ended := func() { c.answer(func() { c.syncEnded(awaited) }) }
	c.queue(func(b disk.Batch) { c.engine.startSync(b, ended) })
}

func (c *Committer) syncEnded(awaited bool) {
	c.syncs.ended++
	if awaited {
		c.engine.syncs.Add(1)
	}
	c.releaseWaiters()
}

func (c *Committer) frameEnded() {
	c.frames.ended++
	c.journal.Synced()
	c.engine.syncs.Add(1)
	c.releaseWaiters()
}

// releaseWaiters keeps the calls of each log in order, since its point never moves back.
func (d *durability) releaseWaiters() {
	kept := 0
	for i := 0; i < len(d.waiters); i++ { // A call may add more.
		w := d.waiters[i]
		if d.reached(w.at) {
			w.call()
		} else {
			d.waiters[kept] = w
			kept++
		}
	}
	clear(d.waiters[kept:])
	d.waiters = d.waiters[:kept]
}
