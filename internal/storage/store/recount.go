package store

import (
	"sync"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
)

// recount is a replica's part in having the estimate of its size corrected. The loop owns it.
type recount struct {
	queued  bool   // The counter has the replica, and has yet to answer.
	voided  bool   // A transaction or a snapshot has come since the count began.
	largest int64  // Of the keys that were written since then, with their values.
	swept   uint64 // The applied index at the last sweep.
	result  *count // One that the next flush is to store, or nil.
}

// count is what a replica held at one moment, and what it then thought that it held.
type count struct{ counted, estimated wire.Stats }

func (c *recount) void() { c.voided, c.result = true, nil }

func (c *recount) noteWritten(largest int64) { c.largest = max(c.largest, largest) }

// correct takes from stats the error that the count has found, and all the doubt before it.
func (c *recount) correct(stats wire.Stats) wire.Stats {
	if c.result == nil {
		return stats
	}
	stats.Doubt -= c.result.estimated.Doubt
	stats.Largest = max(c.result.counted.Largest, c.largest)
	stats = stats.Grown(c.result.counted.Bytes - c.result.estimated.Bytes)
	c.result = nil
	return stats
}

// considerRecount asks for a count if the size may be out by a tenth and the range is at rest.
// A busy one waits until it may be out by all of it, so that counts read about as much as is written.
func (m *member) considerRecount(rested bool) {
	c, size := &m.recount, m.handle.size.Load()
	due := size.Rough() || rested && size.Doubt > size.Bytes/10
	if due && !c.queued && c.result == nil && !m.flushing && !m.stopped() {
		c.queued = true
		m.loop.store.counter.add(m.handle)
	}
}

// sweepSize is for a range that reads keep awake. It is at rest if it has applied nothing since the last sweep.
func (m *member) sweepSize() {
	m.considerRecount(m.recount.swept == m.applied.Last.Index)
	m.recount.swept = m.applied.Last.Index
}

// counter counts replicas in the background, one at a time. It is for any goroutine.
type counter struct {
	store *Store
	bell  base.Bell

	mu    sync.Mutex
	queue []*Range // Each is there once at most.
}

func (x *counter) add(r *Range) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.queue = append(x.queue, r)
	x.bell.Ring()
}

func (x *counter) take() (queue []*Range) {
	x.mu.Lock()
	defer x.mu.Unlock()
	queue, x.queue = x.queue, nil
	return queue
}

func (x *counter) run() {
	for {
		select {
		case <-x.bell:
		case <-x.store.ctx.Done():
			return
		}
		for _, r := range x.take() {
			result, err := x.count(r)
			_ = r.failRead(err) // Any other error is from a replica or a store that has gone.
			r.post(func(m *member) {
				m.recount.queued = false
				if err == nil && !m.recount.voided {
					m.recount.result = &result
				}
			})
		}
	}
}

func (x *counter) count(r *Range) (result count, err error) {
	s := x.store
	err = s.call(s.ctx, func(l *loop) {
		l.with(r, func(m *member) { m.recount = recount{queued: true} })
	})
	if err != nil {
		return result, err
	}
	if err := s.engine.Barrier(s.ctx); err != nil { // Its last transaction may still be queued.
		return result, err
	}
	source, err := snap.Open(s.Disk(), r.id)
	if err != nil {
		return result, err
	}
	defer source.Close()
	result.estimated = source.Image.Applied.Stats
	result.counted, err = source.Count(s.pacing(s.ctx))
	return result, err
}
