package snap

import (
	"context"
	"slices"
	"sync"

	"github.com/cockroachdb/errors"
)

// maxWaiting is the longest queue that a snapshot joins. An urgent snapshot counts
// only the urgent ones ahead of it, so at most twice as many wait in all.
const maxWaiting = 256

// Slots limits how many large snapshots a store works on at once. Urgent ones
// go first, and otherwise they go in order of arrival.
type Slots struct {
	mu      sync.Mutex
	size    int
	used    int
	waiting []*waiter
}

type waiter struct {
	urgent  bool
	granted chan struct{}
}

// NewSlots returns n free slots.
func NewSlots(n int) *Slots { return &Slots{size: n} }

// Acquire waits for a slot. If it returns nil, the caller must Release it.
func (s *Slots) Acquire(ctx context.Context, urgent bool) error {
	w := &waiter{urgent, make(chan struct{})}
	s.mu.Lock()
	at := len(s.waiting)
	for urgent && at > 0 && !s.waiting[at-1].urgent {
		at--
	}
	if at >= maxWaiting {
		s.mu.Unlock()
		return errors.New("the store is busy with other snapshots")
	}
	s.waiting = slices.Insert(s.waiting, at, w)
	s.grant()
	s.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.waiting, w); i >= 0 {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	} else {
		s.used--
		s.grant()
	}
	return ctx.Err()
}

// Release frees a slot.
func (s *Slots) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used--
	s.grant()
}

func (s *Slots) grant() {
	for ; s.used < s.size && len(s.waiting) > 0; s.used++ {
		close(s.waiting[0].granted)
		s.waiting = slices.Delete(s.waiting, 0, 1)
	}
}

// Busy returns how many snapshots hold a slot or wait for one.
func (s *Slots) Busy() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used + len(s.waiting)
}
