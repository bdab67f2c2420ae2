package store

import (
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Range is the store's replica of a range.
//
// One that is uninitialised has no Replica, span or data. It only votes, and
// only the loop knows of it. A split or a snapshot replaces it with a new Range.
type Range struct {
	*replica.Replica
	store *Store
	id    rangedesc.RangeID
	self  rangedesc.Replica
	share *semaphore.Weighted // Of the store's budget for writes.

	size   atomic.Int64
	total  atomic.Int64 // With its receipts, which a snapshot carries too.
	asleep atomic.Bool
	poked  atomic.Bool // It is in the inbox.

	mu        sync.Mutex
	writes    []*writeBatch // Not yet proposed.
	reads     *readBatch    // Not yet sent for confirmation.
	closed    bool          // It takes no more of either.
	transfers []*transfer
	checksums []*checksum
	// lastEntryBytes is the guess at the size of the next.
	lastEntryBytes int

	// The rest is the loop's.
	group   *group.Group
	log     *raftlog.Log
	state   replica.State
	applied wire.Applied
	flushState
	committed  []*raftpb.Entry // Not yet given to a worker.
	proposed   []*writeBatch
	confirming []*readBatch
	durable    point // Covers its writes.
	dirty      bool
	held       bool
	applying   bool  // A worker has it.
	stopped    error // It takes no further part in its group.
	counted    struct{ replicas, leaders, bytes int64 }
	noticed    int64        // Its size when the watcher last heard of it.
	resting    bool         // It is not among the awake.
	sweepAt    wire.EntryID // The last sweep of receipts that it proposed.
}

// ID returns the range's ID.
func (r *Range) ID() rangedesc.RangeID { return r.id }

// Store returns the store that has the replica.
func (r *Range) Store() *Store { return r.store }

// Bytes returns the length of the range's keys and values.
func (r *Range) Bytes() int64 { return r.size.Load() }

func (r *Range) setSize(stored wire.Stats) {
	r.size.Store(stored.Bytes)
	r.total.Store(stored.Total())
}

func (r *Range) initialised() bool { return r.Replica != nil }

// add creates a replica, in place of any that the store has of the range. If
// state has no replicas, it is uninitialised. The caller publishes the index.
func (s *Store) add(self rangedesc.Replica, state replica.State, applied wire.Applied, log *raftlog.Log) *Range {
	r := &Range{store: s, id: state.Desc.RangeID, self: self, log: log, state: state, applied: applied, resting: true}
	r.share = semaphore.NewWeighted(s.cfg.rangeWriteBytes())
	if old := s.ranges[r.id]; old != nil {
		s.forget(old, errors.New("the replica was replaced"), nil)
	}
	if len(state.Desc.Replicas) > 0 {
		r.Replica = replica.New(host{r}, self.ReplicaID, state)
		s.tree.ReplaceOrInsert(indexed{state.Desc.Span.Start, r})
	}
	s.ranges[r.id] = r
	r.startGroup()
	return r
}

// startGroup builds the Raft group afresh from the log and the state.
func (r *Range) startGroup() {
	r.guard(func() {
		r.flushed()
		r.setSize(r.applied.Stats)
		var err error
		if r.group, err = group.New(groupHost{r.store}, r.self, r.state.Desc, r.log, r.applied); err != nil {
			r.halt(err)
			return
		}
		if r.initialised() {
			r.SetLeader(r.group.Term(), 0)
			r.Restored(r.applied.Last.Index, r.applied.Last.Term, r.state)
			if r.state.Desc.HasQuorum(func(o rangedesc.Replica) bool { return o.ReplicaID == r.self.ReplicaID }) {
				r.group.Campaign()
			}
		}
		r.store.touch(r)
	})
}

// guard runs work unless the replica has stopped. Raft panics when its storage
// fails or an invariant breaks, and that must halt this replica alone.
func (r *Range) guard(work func()) {
	if r.stopped != nil {
		return
	}
	defer func() {
		if p := recover(); p != nil {
			r.halt(&apply.StorageError{Err: errors.AssertionFailedf("raft: %v", p)})
		}
	}()
	work()
}

// process does all the work that the replica has.
func (r *Range) process() {
	r.drain()
	if r.initialised() {
		r.proposeWrites()
		r.confirmReads()
		r.drain()
		r.dispatch()
	}
	if r.stopped == nil {
		r.account()
	}
}

// drain acts on all that Raft has to say. Afterwards the log and the group's
// fields are current.
func (r *Range) drain() {
	s := r.store
	for {
		out, ok := r.group.Drain()
		if !ok {
			return
		}
		if out.Journaled {
			s.needJournal(&r.durable)
		} else if out.Batched {
			s.needDisk(&r.durable)
		}
		switch {
		case len(out.Durable) == 0:
		case !s.reached(r.durable):
			s.waiters = append(s.waiters, waiter{point: r.durable, r: r, group: r.group, messages: out.Durable})
		default:
			r.group.Deliver(out.Durable)
		}
		r.committed = append(r.committed, out.Committed...)
		if out.Moved && r.initialised() {
			r.SetLeader(r.group.Term(), r.group.Leader())
			r.dropReads()
		}
	}
}

// account brings up to date what the store sums over its replicas, and tells
// the watcher of a leadership won or lost, or a size that has moved by a
// sixteenth or come to rest.
func (r *Range) account() {
	s, was := r.store, r.counted
	r.counted.replicas, r.counted.leaders, r.counted.bytes = 0, 0, 0
	if r.stopped == nil && r.initialised() {
		r.counted.bytes = r.Bytes()
		if self, _ := r.state.Desc.ByID(r.self.ReplicaID); self.Type.Settled() != rangedesc.Learner {
			r.counted.replicas = 1
		}
		if r.group.Leading() {
			r.counted.leaders = 1
		}
	}
	if now := r.counted; now != was {
		s.load.replicas.Add(now.replicas - was.replicas)
		s.load.leaders.Add(now.leaders - was.leaders)
		s.load.bytes.Add(now.bytes - was.bytes)
	}
	asleep := r.stopped != nil || r.group.Asleep()
	drift := max(r.counted.bytes-r.noticed, r.noticed-r.counted.bytes)
	if r.counted.leaders != was.leaders || was.leaders == 1 && (drift > r.noticed/16 || drift > 0 && asleep) {
		r.noticed = r.counted.bytes
		s.cfg.Watcher.Changed(r)
	}
	if asleep != r.resting {
		if r.resting = asleep; asleep {
			delete(s.awake, r)
		} else {
			s.awake[r] = struct{}{}
		}
		r.asleep.Store(asleep)
	}
}

// poke has the loop process the replica. It is for any goroutine.
func (r *Range) poke() {
	if s := r.store; r.poked.CompareAndSwap(false, true) {
		s.inbox.mu.Lock()
		s.inbox.poked = append(s.inbox.poked, r)
		s.inbox.mu.Unlock()
		s.inbox.bell.Ring()
	}
}

// halt stops a replica that cannot go on without risking divergence. Its data
// stays, and it starts again when its node does.
func (r *Range) halt(cause error) {
	s := r.store
	if r.stopped != nil {
		return
	}
	_, ownDisk := errs.As[*apply.StorageError](cause)
	err := errs.Mark(errors.Wrapf(cause, "%v halted on %v", r.id, s.ID()), base.ErrHalt)
	s.log.Error("a replica has halted", "range", r.id, errs.Attr(cause))
	base.Emit(s.cfg.Events.Halt, base.HaltEvent{Store: s.ID(), Range: r.id, Err: err})
	if ownDisk {
		s.mu.Lock()
		s.broken[r.id] = true
		s.mu.Unlock()
	}
	r.end(err, nil)
}

// end takes the replica out of its group and fails all that waits on it.
func (r *Range) end(why error, proof *rangedesc.Descriptor) {
	r.stopped, r.committed = why, nil
	r.flushed() // What it has not flushed is in its log.
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	if r.initialised() {
		r.Stop(why, proof)
		r.abandonProposed(why)
		r.dropWrites()
		r.dropReads()
	}
	r.account()
}

// forget ends a replica and drops it from memory. The caller publishes the index.
func (s *Store) forget(r *Range, why error, proof *rangedesc.Descriptor) {
	r.end(why, proof)
	delete(s.ranges, r.id)
	if r.initialised() {
		s.tree.Delete(indexed{start: r.state.Desc.Span.Start})
	}
	s.mu.Lock()
	delete(s.broken, r.id)
	s.mu.Unlock()
}

// groupHost is the store as its groups see it.
type groupHost struct{ s *Store }

func (h groupHost) Send(m *wire.RaftMessage) {
	m.Syncs = h.s.syncs.Load()
	h.s.cfg.Peers.Send(m)
}

func (h groupHost) Batch() disk.Batch { return h.s.pending() }

func (h groupHost) Journal() *raftlog.Journal { return h.s.journal }

func (h groupHost) Live(r rangedesc.Replica) (uint64, bool) {
	store, incarnation, _ := h.s.cfg.Liveness.Store(r.StoreID)
	return incarnation, store.Live
}
