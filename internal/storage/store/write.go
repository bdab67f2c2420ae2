package store

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/replica"
)

const (
	entryBytes  = 1 << 20 // An entry takes no more commands once it is this large.
	commandCost = 256     // What a waiting write is taken to cost beyond its bytes.
	// holdFor is how long a request waits here for an election or a merge before
	// its client is told to look again.
	holdFor = time.Second
)

// writeBatch is the commands of one entry, and their callers.
type writeBatch struct {
	data     []byte // An encoded wire.Entry.
	commands int
	cost     int64
	at       wire.EntryID
	wave     *ticket
	holders  atomic.Int32 // The callers that wait, and one more until it has finished.

	done    chan struct{}
	results []apply.Result
	err     error // Stands for every result.
}

// Leader returns the replica that holds key, once it can serve. Otherwise the
// error is ErrNotLeader, with what the store knows of who can.
func (s *Store) Leader(ctx context.Context, key []byte) (*Range, error) {
	return s.find(ctx, key, func(st *replica.Status) bool { return st.Leading && st.FrozenBy == 0 })
}

// FrozenLeader is Leader for a request that a freeze does not hold up.
func (s *Store) FrozenLeader(ctx context.Context, key []byte) (*Range, error) {
	return s.find(ctx, key, func(st *replica.Status) bool { return st.Leading })
}

func (s *Store) find(ctx context.Context, key []byte, serves func(*replica.Status) bool) (*Range, error) {
	if s.stalled() {
		return nil, s.errStalled()
	}
	r := s.Find(key)
	if r != nil && serves(r.Status()) {
		return r, nil
	}
	ctx, cancel := context.WithTimeout(ctx, holdFor)
	defer cancel()
	for r != nil {
		r.wake()
		st, _ := r.Await(ctx, func(st *replica.Status) bool { // Whatever ends the wait, st tells.
			return serves(st) || st.Leader != 0 && st.Leader != st.ID || !st.Desc.Span.Contains(key)
		})
		if now := s.Find(key); now != r && now != nil {
			r = now
		} else if serves(st) && now == r {
			return r, nil
		} else if st.Leading {
			return nil, errors.Newf("%w: it is frozen for a merge", st.NotLeader())
		} else {
			return nil, st.NotLeader()
		}
	}
	return nil, errors.Newf("%w: %v has no replica with that key", base.ErrNotLeader, s.ID())
}

// refusal says why the replica takes no request.
func (r *Range) refusal() error {
	switch s := r.store; {
	case s.ctx.Err() != nil:
		return s.stopped()
	case s.stalled():
		return s.errStalled()
	default:
		return r.Status().NotLeader()
	}
}

// Write runs a command through the log. Any error but ErrAmbiguous means either
// that it did not apply or that the error is its result.
func (r *Range) Write(ctx context.Context, cmd *wire.Command) ([]byte, error) {
	s := r.store
	cost := min(int64(cmd.Size()+commandCost), s.cfg.rangeWriteBytes())
	if err := r.acquire(ctx, cost); err != nil {
		return nil, errs.Classify(base.ErrUnavailable, errors.Wrapf(err, "%v has too many writes waiting", s.ID()))
	}
	b, i := r.enqueue(cmd, cost)
	if b == nil {
		r.release(cost)
		return nil, r.refusal()
	}
	if err := b.wait(ctx, r); err != nil {
		return nil, err
	}
	return b.results[i].Value, b.results[i].Err
}

// acquire takes the range's share first, so that the writes of a stuck range do
// not wait in the store's queue, ahead of those of other ranges.
func (r *Range) acquire(ctx context.Context, cost int64) error {
	if err := r.share.Acquire(ctx, cost); err != nil {
		return err
	}
	err := r.store.budget.Acquire(ctx, cost)
	if err != nil {
		r.share.Release(cost)
	}
	return err
}

func (r *Range) release(cost int64) {
	r.store.budget.Release(cost)
	r.share.Release(cost)
}

// letGo ends the batch's part in its wave once its callers have woken too, so that
// what they send next is in time for the next wave.
func (b *writeBatch) letGo() {
	if b.holders.Add(-1) == 0 {
		b.wave.leave()
	}
}

func (b *writeBatch) wait(ctx context.Context, r *Range) error {
	defer b.letGo()
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return errs.Classify(base.ErrAmbiguous, errors.Wrapf(ctx.Err(), "the write to %v was not seen to commit", r.id))
	}
}

// enqueue copies cmd straight into the entry that will carry it.
func (r *Range) enqueue(cmd *wire.Command, cost int64) (b *writeBatch, i int) {
	r.mu.Lock()
	if r.closed || r.store.stalled() {
		r.mu.Unlock()
		return nil, 0
	}
	n := len(r.writes)
	if n == 0 || r.writes[n-1].cost+cost > entryBytes {
		r.writes = append(r.writes, &writeBatch{done: make(chan struct{}), data: make([]byte, 0, r.lastEntryBytes)})
		r.writes[n].holders.Store(1)
	}
	b = r.writes[len(r.writes)-1]
	b.data, b.cost, i = cmd.AppendTo(b.data), b.cost+cost, b.commands
	b.commands++
	b.holders.Add(1)
	r.mu.Unlock()
	if n == 0 {
		r.poke()
	}
	return b, i
}

func (r *Range) takeWrites() []*writeBatch {
	r.mu.Lock()
	defer r.mu.Unlock()
	writes := r.writes
	if r.writes = nil; len(writes) > 0 {
		r.lastEntryBytes = min(max(len(writes[0].data)*9/8+16, r.lastEntryBytes*3/4), 64<<10)
	}
	return writes
}

// proposeWrites proposes what is queued, unless it must wait for a hand-over or
// for the next wave.
func (r *Range) proposeWrites() {
	switch {
	case !r.group.Leading():
		r.dropWrites()
	case r.group.HandingOver() || !r.hasWrites() || !r.store.writeWave.admit(r):
	default:
		for _, b := range r.takeWrites() {
			b.wave = r.store.writeWave.join()
			r.propose(b)
		}
	}
}

func (r *Range) hasWrites() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.writes) > 0
}

func (r *Range) propose(b *writeBatch) {
	stamp := wire.Entry{Time: time.Now().UnixNano()}
	var ok bool
	if b.at, ok = r.group.Propose(append(b.data, wire.Encode(&stamp)...), nil); ok {
		b.data, r.proposed = nil, append(r.proposed, b)
	} else {
		r.finish(b, r.Status().NotLeader())
	}
}

func (r *Range) finish(b *writeBatch, err error) {
	b.err = err
	close(b.done)
	r.release(b.cost)
	b.letGo()
}

// dropWrites sends the writes that were never proposed elsewhere.
func (r *Range) dropWrites() {
	for _, b := range r.takeWrites() {
		r.finish(b, r.refusal())
	}
}

// claim returns the writes that a committed entry carries, if they were proposed
// here. Writes that it proves lost, by taking their index or having a later
// term, are sent elsewhere.
func (r *Range) claim(e *raftpb.Entry) *writeBatch {
	for len(r.proposed) > 0 {
		b := r.proposed[0]
		if b.at.Index > e.GetIndex() && b.at.Term >= e.GetTerm() {
			break
		}
		r.proposed[0], r.proposed = nil, r.proposed[1:]
		if b.at == (wire.EntryID{Index: e.GetIndex(), Term: e.GetTerm()}) {
			return b
		}
		r.finish(b, r.Status().NotLeader())
	}
	return nil
}

// abandonProposed gives up on learning the fate of the writes in the log.
func (r *Range) abandonProposed(why error) {
	for _, b := range r.proposed {
		r.finish(b, errors.Newf("%w: %v", base.ErrAmbiguous, why))
	}
	r.proposed = nil
}
