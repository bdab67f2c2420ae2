package raftgroup

import "sync"

// inboxPoolBytes bounds the messages of all of a store's ranges, at the cost that a queue counts.
const inboxPoolBytes = 256 << 20

// inboxPool is the room that a store's inboxes share. Its zero value is empty.
type inboxPool struct {
	mu   sync.Mutex // Taken before a queue's.
	used int64      // The sum of each inbox's queued and taken. At most inboxPoolBytes.
}

// inbox is a range's queue of messages. A message counts against the pool until the round
// that took it has ended, since a round that waits for the storage keeps it in memory.
type inbox struct {
	queue *queue[*Message]
	pool  *inboxPool

	// The pool's lock guards these.
	queued int64 // The cost of the messages in queue.
	taken  int64 // The cost of those that were taken and not yet released.
}

// push adds a message of this size, or returns false if it does not fit. No inbox may hold
// more than the pool has free, so ranges that have stalled leave room for the others.
func (b *inbox) push(m *Message, size int) bool {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	if b.queued+b.taken+cost(size) > inboxPoolBytes-b.pool.used {
		return false
	}
	if !b.queue.push(m, size) {
		return false
	}
	b.queued += cost(size)
	b.pool.used += cost(size)
	return true
}

// take empties the queue. The range's goroutine calls it, and then release.
func (b *inbox) take() []*Message {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.taken += b.queued
	b.queued = 0
	return b.queue.take()
}

// release gives back the room of the messages that were taken.
func (b *inbox) release() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.pool.used -= b.taken
	b.taken = 0
}
