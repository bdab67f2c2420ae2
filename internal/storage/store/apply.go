package store

import (
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/budget"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// dispatch starts whatever the workers can do for the replica now.
func (m *member) dispatch() {
	for !m.applying && !m.writing && !m.held && !m.stopped() {
		if m.loop.workers.full() {
			m.loop.hold(m)
		} else if !m.advanceFlush() && !m.applyNext() {
			return
		}
	}
}

// applyNext starts on the next committed entries, and reports whether it could.
func (m *member) applyNext() bool {
	switch {
	case m.driver.Unapplied() == 0 || m.unflushed.blocksEntries():
		return false
	case !m.nextNeedsDisk():
		m.applyCommands()
	case m.flushing || m.unflushed.bytes > 0:
		return false
	case m.driver.TxnIsNext():
		m.applyTxn()
	default:
		m.applyIngest()
	}
	return true
}

// nextNeedsDisk reports whether the next entry is written straight to the disk, which must
// first have all the writes before it.
func (m *member) nextNeedsDisk() bool { return m.driver.TxnIsNext() || isIngest(m.driver.Next()) }

// applyCommands has a worker apply the next commands and answer their callers.
func (m *member) applyCommands() {
	entries := m.driver.Commands()
	if i := slices.IndexFunc(entries, isIngest); i >= 0 {
		entries = entries[:i]
	}
	l, u := m.loop, &m.unflushed
	m.beginUnflushed()
	x := &applyRun{given: time.Now(), entries: entries, data: u.data, observer: m.observer(), answered: &m.handle.answered}
	if !m.proposals.empty() {
		x.callers = make([]*writeBatch, len(entries))
		for i, e := range entries {
			x.callers[i] = m.claim(raftgroup.IDOf(e))
		}
	}
	m.applying = true
	m.proposals.lend(x.callers)
	m.stall.startRun(u.data)
	j := &job{work: x.apply, ended: func() { m.endRun(x) }, handle: m.handle}
	if len(entries) == 1 && len(entries[0].GetData()) == 0 {
		// A new leader's first entry runs no command and reads nothing, so it needs no worker.
		l.endJob(j, x.apply(apply.New(nil)))
		return
	}
	l.workers.give(m.handle, j)
}

// observer returns who is to hear of the writes that the replica applies now, or nil.
func (m *member) observer() Observer {
	if !m.driver.Leading() {
		return nil // Whoever comes to lead cannot vouch for the time before.
	}
	return m.loop.store.cfg.Observer
}

func (m *member) claim(committed raftgroup.EntryID) *writeBatch {
	return m.proposals.claim(committed, func() error { return m.handle.Status().NotLeader() })
}

// endRun records what a worker has applied.
func (m *member) endRun(x *applyRun) {
	m.applying = false
	m.stall.endRun()
	m.proposals.putBack(x.callers[min(x.applied, len(x.callers)):])
	if m.stopped() {
		m.proposals.abandon(m.driver.Stopped())
		return
	}
	if x.commands > 0 {
		m.loop.store.budget.Note(budget.Apply, x.given.Add(x.took))
		m.handle.Meter.Applied(x.commands, x.bytes())
	}
	m.applied = x.data.Applied
	m.handle.writes.admission.noteRun(x.commands, x.took)
	m.unflushed.noteApplied(m.applied.Last.Index, x.checksum)
	m.driver.NoteApplyTime(x.applied, x.took)
	m.driver.AppliedCommands(x.applied)
	m.settleReads()
	if len(m.applied.Cursor) > 0 {
		m.sweepReceipts()
	}
}

// applyRun is commands that a worker applies. The worker owns it until its job ends.
type applyRun struct {
	given    time.Time
	entries  []*raftpb.Entry
	callers  []*writeBatch // Empty, or one for each entry. Nil where there is none to answer.
	data     *apply.Range
	observer Observer // Or nil.
	answered *atomic.Uint64

	applied  int    // How many of the entries it got through.
	checksum uint64 // The name of the one that the last of those asks for, or zero.
	commands int64  // How many those entries had.
	took     time.Duration
}

func (x *applyRun) apply(a *apply.Applier) (err error) {
	began, before := time.Now(), x.data.Commands.Load()
	x.applied, x.checksum, err = a.Run(x.data, x.entries, x.results)
	x.took = time.Since(began)
	x.commands = x.data.Commands.Load() - before
	if err != nil {
		x.answer(len(x.entries), haltedOn(err))
		return err
	}
	if x.observer != nil && x.observer.WantsWrites() {
		x.observer.Wrote(x.data.Written())
	}
	x.answered.Store(x.data.Applied.Last.Index)
	x.answer(x.applied, nil)
	return nil
}

// bytes returns the size of the entries that it got through.
func (x *applyRun) bytes() (sum int) {
	for _, e := range x.entries[:x.applied] {
		sum += len(e.GetData())
	}
	return sum
}

// haltedOn is the error for the callers of entries that a replica has failed to apply. Those are
// committed, so other replicas may yet apply them.
func haltedOn(cause error) error {
	halt := errs.Errorf("%w: %v", base.ErrHalt, cause)
	if _, ownDisk := errs.As[*apply.StorageError](cause); ownDisk {
		halt = errs.Mark(halt, base.ErrStoreFailing)
	}
	return errs.Classify(base.ErrAmbiguous, halt)
}

func (x *applyRun) results(i int) []apply.Result {
	if len(x.callers) == 0 || x.callers[i] == nil {
		return nil
	}
	x.callers[i].results = make([]apply.Result, x.callers[i].commands)
	return x.callers[i].results
}

// answer ends the waits of the callers of the first n entries.
func (x *applyRun) answer(n int, err error) {
	for _, b := range x.callers[:min(n, len(x.callers))] {
		if b != nil {
			b.finish(err)
		}
	}
}
