package store

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// maxInboxBytes bounds the messages that wait for the loop. Raft sends again
// what is dropped.
const maxInboxBytes = 128 << 20

// inbox is all that waits for the loop. It is for any goroutine. Calls and pokes need no
// bound of their own: each stands for a waiting goroutine, a job, a sync or a replica.
type inbox struct {
	bell base.Bell

	mu     sync.Mutex
	mail   mail
	closed bool // The loop has stopped, so all that arrives is dropped.
}

type mail struct {
	calls  []func(*loop)
	frames [][]raftgroup.Message
	bytes  int      // Of the frames.
	poked  []*Range // Those with new writes or reads.
}

func (in *inbox) add(change func(*mail)) {
	in.mu.Lock()
	if !in.closed {
		change(&in.mail)
	}
	in.mu.Unlock()
	in.bell.Ring()
}

// post has the loop run call, unless the store stops first.
func (in *inbox) post(call func(*loop)) {
	in.add(func(m *mail) { m.calls = append(m.calls, call) })
}

// take returns what has arrived. It reuses the memory of the mail that was taken before.
func (in *inbox) take(handled mail) mail {
	clear(handled.calls)
	clear(handled.frames)
	clear(handled.poked)
	in.mu.Lock()
	defer in.mu.Unlock()
	arrived := in.mail
	in.mail = mail{calls: handled.calls[:0], frames: handled.frames[:0], poked: handled.poked[:0]}
	return arrived
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.mail, in.closed = mail{}, true
}

// Deliver gives the store the messages of a frame of this size. It ignores those
// for other stores, and keeps pointers into the rest.
func (s *Store) Deliver(messages []raftgroup.Message, size int) {
	s.inbox.add(func(m *mail) {
		if m.bytes < maxInboxBytes {
			m.frames = append(m.frames, messages)
			m.bytes += size
		}
	})
}

// call runs work on the loop. If it gives up, work has not run and never will.
func (s *Store) call(ctx context.Context, work func(*loop)) error {
	return s.ask(ctx, func(l *loop, done func(error)) {
		work(l)
		done(nil)
	})
}

// ask runs start on the loop and waits until that calls done, in this round
// or a later one. ctx bounds only the wait for start.
func (s *Store) ask(ctx context.Context, start func(l *loop, done func(error))) error {
	var taken atomic.Bool // By whichever comes first: the loop, or giving up.
	result := make(chan error, 1)
	s.inbox.post(func(l *loop) {
		if taken.CompareAndSwap(false, true) {
			start(l, func(err error) { result <- err })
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
			return s.errStopped()
		}
	}
}

// sync returns once all that the loop has written, or been asked to write, is durable.
func (s *Store) sync(ctx context.Context) error {
	synced := make(chan struct{})
	s.inbox.post(func(l *loop) { l.writes.AfterSync(func() { close(synced) }) })
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ended:
		return s.errStopped()
	}
}
