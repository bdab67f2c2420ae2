package raftgroup

import (
	"sync"

	"github.com/rangekit/rangekit/internal/base"
)

// A queue holds up to queueBytes, and each item counts as at least itemBytes. So it
// holds at most 16,384 items.
const (
	queueBytes = 64 << 20
	itemBytes  = 4 << 10
)

// cost is what an item of this size counts as. Any one item fits in an empty queue.
func cost(size int) int64 { return int64(min(max(size, itemBytes), queueBytes)) }

// queue is a bounded queue from any goroutine to one. It takes no memory while empty.
type queue[T any] struct {
	ready base.Bell // Rung after each push.

	mu    sync.Mutex
	items []T
	cost  int64 // Of items.
}

func newQueue[T any]() *queue[T] { return &queue[T]{ready: base.NewBell()} }

// push adds an item of this size, or returns false if it does not fit.
func (q *queue[T]) push(item T, size int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.cost+cost(size) > queueBytes {
		return false
	}
	q.items = append(q.items, item)
	q.cost += cost(size)
	q.ready.Ring()
	return true
}

func (q *queue[T]) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items) == 0
}

// take empties the queue.
func (q *queue[T]) take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items, q.cost = nil, 0
	return items
}
