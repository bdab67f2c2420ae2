package store

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/google/btree"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// maxInboxBytes bounds the messages that wait for the loop. Raft sends again
// what is dropped.
const maxInboxBytes = 128 << 20

// inbox is all that waits for the loop. Calls and pokes need no bound of their
// own: each stands for a waiting goroutine, a job, a sync or a replica.
type inbox struct {
	bell base.Bell
	mu   sync.Mutex
	mail
}

type mail struct {
	calls  []func()
	frames [][]wire.RaftMessage
	bytes  int
	poked  []*Range
}

// loopState is what only the loop may touch.
type loopState struct {
	ranges map[rangedesc.RangeID]*Range
	tree   *btree.BTreeG[indexed]
	awake  map[*Range]struct{}
	dirty  []*Range // To be processed in this round.
	held   []*Range // Kept from the workers in this round, and processed in the next.
	// deferred holds the work that waits for workers. It is tried in each round
	// until it returns true.
	deferred []func() bool
	syncState
	spare               mail
	writeWave, readWave waves
	commands            []wire.Command // Room to decode an entry in.
	buffered            int            // The sum of the replicas' unflushed writes.
	sweeps              int
}

// post has the loop run call, unless the store stops first.
func (s *Store) post(call func()) {
	s.inbox.mu.Lock()
	if s.ctx.Err() == nil {
		s.inbox.calls = append(s.inbox.calls, call)
	}
	s.inbox.mu.Unlock()
	s.inbox.bell.Ring()
}

// call runs work on the loop. If it gives up, work has not run and never will.
func (s *Store) call(ctx context.Context, work func() error) error {
	return s.await(ctx, func(done func(error)) { done(work()) })
}

// await runs start on the loop and waits until that calls done, in this round
// or a later one. ctx bounds only the wait for start.
func (s *Store) await(ctx context.Context, start func(done func(error))) error {
	var taken atomic.Bool
	result := make(chan error, 1)
	s.post(func() {
		if taken.CompareAndSwap(false, true) {
			start(func(err error) { result <- err })
		}
	})
	for cancelled := ctx.Done(); ; cancelled = nil {
		select {
		case err := <-result:
			return err
		case <-cancelled:
			if taken.CompareAndSwap(false, true) {
				return ctx.Err()
			}
		case <-s.ended:
			if len(result) > 0 {
				return <-result
			}
			return s.stopped()
		}
	}
}

func (s *Store) runLoop() {
	defer s.shutDown()
	if s.cfg.Vetted != nil {
		select {
		case <-s.cfg.Vetted:
		case <-s.ctx.Done():
		}
	}
	const sweepEvery = 10 * time.Second
	sweep, ticker, ticking := time.NewTicker(sweepEvery), time.NewTicker(group.Tick), true
	defer sweep.Stop()
	defer ticker.Stop()
	for s.ctx.Err() == nil {
		if !s.stalled() {
			s.runRound()
		}
		if needed := len(s.awake) > 0 || s.unsynced; needed != ticking {
			if ticking = needed; needed {
				ticker.Reset(group.Tick)
			} else {
				ticker.Stop()
			}
		}
		select {
		case <-s.inbox.bell:
		case <-s.disk.IngestEnded:
		case <-ticker.C:
			s.tick()
		case <-sweep.C:
			s.sweep()
		case <-s.stalling:
			s.shed()
		case <-s.disk.Failed():
			s.stop(s.disk.Err())
		case <-s.ctx.Done():
		}
	}
}

func (s *Store) runRound() {
	s.inbox.mu.Lock()
	in := s.inbox.mail
	s.inbox.mail = s.spare
	s.inbox.mu.Unlock()

	for _, r := range s.held {
		r.held = false
		s.touch(r)
	}
	s.held = s.held[:0]
	for _, call := range in.calls {
		call()
	}
	for _, frame := range in.frames {
		for i := range frame {
			s.receive(&frame[i])
		}
	}
	for _, r := range in.poked {
		r.poked.Store(false)
		s.touch(r)
	}
	deferred := s.deferred
	s.deferred = nil
	for _, work := range deferred {
		s.whenIdle(work)
	}
	for _, w := range [...]*waves{&s.writeWave, &s.readWave} {
		for _, r := range w.start() {
			s.touch(r)
		}
	}
	for i := 0; i < len(s.dirty); i++ { // Processing one replica can touch others.
		r := s.dirty[i]
		r.dirty = false
		r.guard(r.process)
	}
	s.dirty = reuse(s.dirty)
	s.spare = mail{calls: reuse(in.calls), frames: reuse(in.frames), poked: reuse(in.poked)}

	s.cfg.Peers.Flush() // A leader's appends travel while it syncs its own copy.
	s.endRound()
}

func reuse[S ~[]E, E func() | []wire.RaftMessage | *Range](s S) S {
	clear(s)
	return s[:0]
}

// touch has the loop process r in this round.
func (s *Store) touch(r *Range) {
	if !r.dirty {
		r.dirty, s.dirty = true, append(s.dirty, r)
	}
}

// whenIdle runs work now and, for as long as it returns false, in each round.
func (s *Store) whenIdle(work func() bool) {
	if !work() {
		s.deferred = append(s.deferred, work)
	}
}

// idle reports whether no worker has any of these replicas. If one does, they
// are all kept from further work until the next round, which that worker starts.
func (s *Store) idle(ranges ...*Range) bool {
	if !slices.ContainsFunc(ranges, func(r *Range) bool { return r.applying || r.flushing }) {
		return true
	}
	for _, r := range ranges {
		s.hold(r)
	}
	return false
}

func (s *Store) hold(r *Range) {
	if !r.held {
		r.held, s.held = true, append(s.held, r)
	}
}

// shutDown ends all that waits on the store.
func (s *Store) shutDown() {
	if err := cmp.Or(s.Disowned(), s.disk.Err()); err != nil {
		s.log.Error("the store has stopped", errs.Attr(err))
		base.Emit(s.cfg.Events.Halt, base.HaltEvent{Store: s.ID(), Err: err})
	}
	s.journal.SaveEnd(s.pending)
	s.writeUnsaved()
	s.commit()
	if s.Disowned() != nil {
		_ = s.disk.Write(s.disk.Batch(), true) // If the mark is lost, a peer will say it again.
	}
	close(s.journalLane.work)
	close(s.diskLane.work)
	close(s.jobs)
	for _, r := range s.ranges {
		r.end(errors.Wrapf(context.Cause(s.ctx), "%v has stopped", s.ID()), nil)
	}
	close(s.ended)
}

// Deliver gives the store the messages of a frame of this size. It ignores those
// for other stores, and keeps pointers into the rest.
func (s *Store) Deliver(messages []wire.RaftMessage, size int) {
	s.inbox.mu.Lock()
	if s.inbox.bytes < maxInboxBytes && s.ctx.Err() == nil {
		s.inbox.frames, s.inbox.bytes = append(s.inbox.frames, messages), s.inbox.bytes+size
	}
	s.inbox.mu.Unlock()
	s.inbox.bell.Ring()
}
