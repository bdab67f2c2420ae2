package store

import (
	"slices"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
)

// job is a worker's turn with a replica.
type job struct {
	r    *Range
	busy *bool // Set until it has ended.
	// A long job gets a goroutine of its own, so that a few cannot hold every worker.
	// It must not need an applier. Each has megabytes to flush, which bounds them.
	long bool
	// work runs on the worker. After it the loop runs then, or if the replica has
	// stopped, otherwise, which may be nil.
	work            func(*apply.Applier) error
	then, otherwise func()
	err             error
}

func (s *Store) runWorker() {
	applier := apply.New(s.cfg.Machine)
	for j := range s.jobs {
		j.run(applier)
	}
}

func (j *job) run(a *apply.Applier) {
	j.err = j.work(a)
	j.r.store.post(j.end)
}

func (j *job) end() {
	*j.busy = false
	if j.r.store.touch(j.r); j.err != nil {
		j.r.guard(j.r.group.Farewell)
		j.r.halt(j.err)
	}
	if j.r.stopped != nil && j.otherwise != nil {
		j.otherwise()
	}
	j.r.guard(j.then)
}

// start gives j to a worker. Only the loop does that, and it has seen room.
func (r *Range) start(j *job) {
	j.r, *j.busy = r, true
	if j.long {
		r.store.tasks.Go(func() { j.run(nil) })
	} else {
		r.store.jobs <- j
	}
}

// dispatch starts whatever the workers can do for the replica now.
func (r *Range) dispatch() {
	s := r.store
	for !r.applying && !r.held && r.stopped == nil {
		if len(s.jobs) == cap(s.jobs) {
			s.hold(r)
		} else if !r.advanceFlush() && !r.applyNext() {
			return
		}
	}
}

func isTxn(e *raftpb.Entry) bool { return e.GetType() != raftpb.EntryNormal }

// mayDawdle reports whether committed entries can wait for more to join them.
// Nobody waits for a follower's, and one worker's turn costs the same for many.
func (r *Range) mayDawdle() bool {
	const mostEntries, mostBytes = 32, 256 << 10
	return r.group.Streaming() && len(r.proposed) == 0 && len(r.committed) < mostEntries && r.log.BytesAfter(r.applied.Last.Index) < mostBytes
}

// applyNext starts on the next committed entries, and reports whether it could.
func (r *Range) applyNext() bool {
	if len(r.committed) == 0 || r.mustWaitForFlush() {
		return false
	}
	switch n := slices.IndexFunc(r.committed, isTxn); {
	case n < 0 && r.mayDawdle():
		return false
	case n == 0:
		r.applyTxn(r.committed[0])
	case n < 0:
		r.applyEntries(len(r.committed))
	default:
		r.applyEntries(n)
	}
	return true
}

func (r *Range) takeCommitted(n int) []*raftpb.Entry {
	entries := r.committed[:n:n]
	if r.committed = r.committed[n:]; len(r.committed) == 0 {
		r.committed = nil
	}
	return entries
}

// run is normal entries that a worker applies.
type run struct {
	job
	entries  []*raftpb.Entry
	callers  []*writeBatch // Nil, or one for each entry.
	data     *apply.Range
	applied  int
	checksum uint64
}

// applyEntries has a worker apply up to n entries and answer their callers.
func (r *Range) applyEntries(n int) {
	if r.data == nil {
		r.data = apply.NewRange(r.store.disk, &r.store.memory, r.state.Desc, r.state.FrozenBy != 0, r.applied)
	}
	x := &run{entries: r.takeCommitted(n), data: r.data}
	if len(r.proposed) > 0 {
		x.callers = make([]*writeBatch, n)
		for i, e := range x.entries {
			x.callers[i] = r.claim(e)
		}
	}
	x.job = job{r: r, busy: &r.applying, work: x.apply, then: x.record, otherwise: x.abandon}
	if n == 1 && len(x.entries[0].GetData()) == 0 {
		// A new leader's first entry runs no command, so it needs no worker.
		x.err = x.apply(apply.New(nil))
		x.end()
		return
	}
	r.store.load.requests.Add(int64(n))
	r.start(&x.job)
}

func (x *run) results(i int) []apply.Result {
	if x.callers == nil || x.callers[i] == nil {
		return nil
	}
	x.callers[i].results = make([]apply.Result, x.callers[i].commands)
	return x.callers[i].results
}

// answer ends the waits of the callers of the first n entries.
func (x *run) answer(n int, err error) {
	for i, b := range x.callers[:min(n, len(x.callers))] {
		if x.callers[i] = nil; b != nil {
			x.r.finish(b, err)
		}
	}
}

func (x *run) apply(a *apply.Applier) (err error) {
	if x.applied, x.checksum, err = a.Run(x.data, x.entries, x.results); err != nil {
		// The entries are committed, so other replicas may yet apply them.
		x.answer(len(x.entries), errs.Classify(base.ErrAmbiguous, errors.Newf("%w: %v", base.ErrHalt, err)))
		return err
	}
	x.answer(x.applied, nil)
	return nil
}

func (x *run) abandon() {
	x.answer(len(x.entries), errors.Newf("%w: %v", base.ErrAmbiguous, x.r.stopped))
}

func (x *run) record() {
	r := x.r
	if x.applied < len(x.entries) {
		r.committed = slices.Concat(x.entries[x.applied:], r.committed)
		r.proposed = slices.Concat(slices.DeleteFunc(x.callers, func(b *writeBatch) bool { return b == nil }), r.proposed)
	}
	r.applied, r.checksumDue = x.data.Applied, x.checksum
	r.group.Applied(x.entries[:x.applied])
	r.Applied(r.applied.Last.Index, r.applied.Last.Term)
	r.noteBuffered()
	if len(r.applied.Cursor) > 0 {
		r.sweepReceipts()
	}
}
