package store

import (
	"bytes"
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// member is the loop's side of a replica. Other goroutines have its Range.
//
// One that is uninitialised has no span or data, and only votes. Its Range is never given
// out. A split or a snapshot replaces it with a new member.
type member struct {
	loop    *loop
	handle  *Range
	driver  *raftgroup.Driver
	log     *engine.Log
	applied wire.Applied // As of the last job that has ended.

	proposals  proposals
	reads      reads
	localReads reads
	unflushed  unflushed
	stall      stall
	tally      tally
	recount    recount
	growth     growth
	sweepAt    raftgroup.EntryID // The last sweep of receipts that it proposed.
	// owed is the commit index when it first knew a leader in this run, or zero before that. A
	// restart applies the unflushed log again, while the leader remembers the index from before.
	owed uint64

	applying bool // A worker is applying entries, or sizing a split.
	flushing bool // A worker is writing a flush, or an import's entry.
	writing  bool // The engine has yet to make a write of its snapshot.
	removing bool // It has stopped, and is to be deleted once it is idle.
	dirty    bool // It is in loop.dirty.
	held     bool // It is in loop.held.
	untold   bool // It sleeps, and has yet to be told that a peer has changed. It is in loop.untold.
}

func newMember(l *loop, self rangedesc.Replica, stored records.Replica) *member {
	s := l.store
	r := newRange(s, stored.State.Desc.RangeID)
	m := &member{loop: l, handle: r, unflushed: unflushed{storeBytes: &l.unflushedBytes, shown: &r.unflushed}}
	m.setLog(stored.Log)
	m.setStored(stored.Applied)
	m.driver = raftgroup.NewDriver(raftgroup.DriverConfig{
		Env: driverEnv{r: r, halted: m.halted}, Log: m.log, Self: self, Applied: stored.Checkpoint(),
		Retention: s.cfg.Retention, Size: r.TotalBytes,
		CleanUp: func(ctx context.Context) error { return s.cfg.Watcher.CleanUp(ctx, r) },
	})
	r.Replica, r.tasks = m.driver.Replica(), m.driver
	m.publishEnd()
	if m.stopped() {
		m.halted(m.driver.Stopped())
	}
	return m
}

func (m *member) setLog(log *raftlog.Log) {
	m.log = m.loop.writes.NewLog(log, engine.LogEvents{
		Synced: func() { m.loop.touch(m) },
		Loaded: func() {
			m.driver.Loaded()
			m.loop.touch(m)
		},
	})
}

// setStored records that the disk has all that is applied, or has it queued.
func (m *member) setStored(applied wire.Applied) {
	m.applied = applied
	m.unflushed.reset(applied.Last.Index)
	m.handle.setSize(applied.Stats)
	m.recount.void()
	m.growth = growth{base: applied.Stats.Total()}
}

// publishEnd follows each change of the descriptor, so that the index has the new span.
func (m *member) publishEnd() {
	end := m.desc().Span.End
	if was := m.handle.end.Swap(&end); was != nil && !bytes.Equal(*was, end) {
		m.handle.Meter.Reset()
	}
}

// awaitWrite keeps the replica from reading the disk until the pending write is made.
func (m *member) awaitWrite() {
	m.writing = true
	m.loop.writes.AfterWrite(func() {
		m.writing = false
		m.loop.touch(m)
	})
}

func (m *member) initialised() bool              { return m.handle.Replica != nil }
func (m *member) stopped() bool                  { return m.driver.Stopped() != nil }
func (m *member) busy() bool                     { return m.applying || m.flushing || m.writing }
func (m *member) desc() *rangedesc.Descriptor    { return &m.driver.State().Desc }
func (m *member) replicaID() rangedesc.ReplicaID { return m.driver.Self().ReplicaID }

func (m *member) stored() records.Replica {
	return records.Replica{State: *m.driver.State(), Applied: m.applied, Log: m.log.Log}
}

// process does all the work that the replica has.
func (m *member) process() {
	if m.stopped() {
		return
	}
	m.driver.Drain()
	if m.initialised() {
		m.proposeWrites()
		m.confirmReads()
		m.admitLocalReads()
		m.driver.Drain()
		m.dispatch()
	}
	m.account()
}

// halted is the driver's word that the replica cannot go on without risking divergence.
// Its data stays, and it starts again when its node does.
func (m *member) halted(err error) {
	s, id := m.loop.store, m.handle.id
	s.log.Error("a replica has halted", "range", id, errs.Attr(err))
	base.Emit(s.cfg.Events.Halt, base.HaltEvent{Store: s.ID(), Range: id, Err: err})
	// Its peers will not halt for these causes, so it can be replaced from them.
	if _, ownDisk := errs.As[*apply.StorageError](err); ownDisk || errors.HasAssertionFailure(err) {
		s.totals.broken.set(id, true)
	}
	m.log.Rest() // It will not be ticked again.
	m.wrapUp()
}

// stop takes the replica out of its group. If it was removed, proof shows so.
func (m *member) stop(why error, proof *rangedesc.Descriptor) {
	m.driver.Stop(why, proof)
	m.wrapUp()
}

// wrapUp fails all that waits on a replica whose driver has stopped.
func (m *member) wrapUp() {
	m.unflushed.reset(m.applied.Last.Index) // What it has not flushed is in its log.
	m.handle.writes.close()
	m.handle.reads.close()
	m.handle.localReads.close()
	m.dropRequests(m.driver.Stopped())
	m.handle.health.Store(nil)
	m.handle.Meter.Reset()
	m.account()
}

// dropRequests ends every request that the replica holds. The writes that are in its
// log are ambiguous because of why. The rest are sent elsewhere.
func (m *member) dropRequests(why error) {
	if m.initialised() {
		m.abandonWrites(why)
		m.dropWrites()
		m.dropReads()
		m.dropLocalReads()
	}
}
