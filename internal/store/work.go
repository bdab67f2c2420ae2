package store

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/apply"
	"github.com/rangekit/rangekit/internal/base"
)

// job is a worker's turn with a replica.
type job struct {
	r *Range
	// work runs on the worker. If it succeeds, then runs on the loop.
	work func(*apply.Applier) error
	then func()
}

func (s *Store) runWorker() {
	applier := apply.New(s.disk, s.cfg.Machine)
	for j := range s.jobs {
		err := j.work(applier)
		s.post(func() {
			j.r.applying = false
			if s.touch(j.r); err != nil {
				j.r.halt(err)
			}
			j.r.guard(j.then)
		})
	}
}

// dispatch starts on the entries that are committed.
func (r *Range) dispatch() {
	s := r.store
	for len(r.committed) > 0 && !r.applying && !r.held && r.stopped == nil {
		n := slices.IndexFunc(r.committed, func(e *raftpb.Entry) bool { return e.GetType() != raftpb.EntryNormal })
		switch {
		case len(s.jobs) == cap(s.jobs):
			s.hold(r)
		case n == 0:
			r.applyTxn(r.committed[0])
		case n < 0:
			r.applyEntries(len(r.committed))
		default:
			r.applyEntries(n)
		}
	}
}

func (r *Range) start(j *job) {
	j.r, r.applying = r, true
	r.store.jobs <- j // Only the loop sends, and dispatch saw room.
}

func (r *Range) takeCommitted(n int) []*raftpb.Entry {
	entries := r.committed[:n:n]
	if r.committed = r.committed[n:]; len(r.committed) == 0 {
		r.committed = nil
	}
	return entries
}

// applyEntries has a worker apply the next n entries, which are normal ones,
// and answer their callers.
func (r *Range) applyEntries(n int) {
	s, entries := r.store, r.takeCommitted(n)
	var callers []*writeBatch
	if len(r.proposed) > 0 {
		callers = make([]*writeBatch, n)
		for i, e := range entries {
			callers[i] = r.claim(e)
		}
	}
	s.load.requests.Add(int64(n))
	state := &apply.Range{Desc: r.state.Desc, Frozen: r.state.FrozenBy != 0, Applied: r.applied}
	r.start(&job{
		work: func(a *apply.Applier) error { return r.runEntries(a, state, entries, callers) },
		then: func() {
			r.applied = state.Applied
			r.group.Applied(entries)
			r.Applied(r.applied.Last.Index, r.applied.Last.Term)
			r.releaseReads()
			if len(r.applied.Cursor) > 0 {
				r.sweepReceipts()
			}
		},
	})
}

// runEntries is the worker's half of applyEntries. callers is nil, or matches entries.
func (r *Range) runEntries(a *apply.Applier, state *apply.Range, entries []*raftpb.Entry, callers []*writeBatch) error {
	answer := func(n int, err error) {
		n = min(n, len(callers))
		for _, b := range callers[:n] {
			if b != nil {
				r.store.finish(b, err)
			}
		}
		callers = callers[n:]
	}
	for len(entries) > 0 {
		n, checksum, err := a.Run(state, entries, func(i int) []apply.Result {
			if i >= len(callers) || callers[i] == nil {
				return nil
			}
			callers[i].results = make([]apply.Result, callers[i].commands)
			return callers[i].results
		})
		if err != nil {
			// The entries are committed, so other replicas may yet apply them.
			answer(len(entries), fmt.Errorf("%w: %w", base.ErrAmbiguous, base.Reclass(base.ErrHalt, err)))
			return err
		}
		if checksum != 0 {
			r.startChecksum(checksum, state.Desc)
		}
		answer(n, nil)
		entries = entries[n:]
	}
	return nil
}
