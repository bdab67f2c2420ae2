package store

import (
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
	case !m.driver.TxnIsNext():
		m.applyCommands()
		return true
	case m.flushing || m.unflushed.bytes > 0: // A transaction is written straight to the disk.
		return false
	default:
		m.applyTxn()
		return true
	}
}

// applyCommands has a worker apply the next commands and answer their callers.
func (m *member) applyCommands() {
	entries := m.driver.Commands()
	l, u := m.loop, &m.unflushed
	m.beginUnflushed()
	x := &applyRun{given: time.Now(), entries: entries, data: u.data}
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
	given   time.Time
	entries []*raftpb.Entry
	callers []*writeBatch // Empty, or one for each entry. Nil where there is none to answer.
	data    *apply.Range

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
		// The entries are committed, so other replicas may yet apply them.
		halt := errs.Errorf("%w: %v", base.ErrHalt, err)
		if _, ownDisk := errs.As[*apply.StorageError](err); ownDisk {
			halt = errs.Mark(halt, base.ErrStoreFailing)
		}
		x.answer(len(x.entries), errs.Classify(base.ErrAmbiguous, halt))
		return err
	}
	x.answer(x.applied, nil)
	return nil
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
