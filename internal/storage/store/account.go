package store

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rangekit/rangekit/rangedesc"
)

// totals is what the store sums over its replicas. It is for any goroutine.
type totals struct {
	replicas, leaders, bytes atomic.Int64

	mu sync.Mutex
	// broken has the replicas that halted over a fault of their own, and with true those that have long been stuck.
	broken map[rangedesc.RangeID]bool
}

func (t *totals) setBroken(id rangedesc.RangeID, broken bool) { t.list(id, broken, false) }

func (t *totals) setStuck(id rangedesc.RangeID, stuck bool) { t.list(id, stuck, true) }

func (t *totals) list(id rangedesc.RangeID, broken, onlyStuck bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !broken {
		delete(t.broken, id)
		return
	}
	if t.broken == nil {
		t.broken = map[rangedesc.RangeID]bool{}
	}
	t.broken[id] = onlyStuck
}

// brokenRanges returns the first of the broken replicas, and those of them that are only stuck.
func (t *totals) brokenRanges(most int) (broken, stuck []rangedesc.RangeID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	broken = slices.Sorted(maps.Keys(t.broken))
	broken = broken[:min(len(broken), most)]
	for _, id := range broken {
		if t.broken[id] {
			stuck = append(stuck, id)
		}
	}
	return broken, stuck
}

// share is what one replica adds to the totals.
type share struct {
	replicas, leaders, bytes int64
	total                    int64 // With its receipts. It is not summed.
	unsized                  bool
}

// tally is what the rest of the store was last told of a member.
type tally struct {
	share   share
	noticed int64 // Its size when the watcher last heard of it.
	awake   bool  // It is in loop.awake.
	overdue bool  // It is listed as broken, for being stuck.
}

// update puts the member's present share into t. It reports whether the watcher should
// hear of it: of a leadership won or lost, or of a leader's size that has moved by a
// sixteenth or come to rest.
func (y *tally) update(t *totals, now share, asleep bool) (notify bool) {
	was := y.share
	if now != was {
		y.share = now
		t.replicas.Add(now.replicas - was.replicas)
		t.leaders.Add(now.leaders - was.leaders)
		t.bytes.Add(now.bytes - was.bytes)
	}
	drift := max(now.total-y.noticed, y.noticed-now.total)
	resized := drift > y.noticed/16 || drift > 0 && asleep || now.unsized != was.unsized
	notify = now.leaders != was.leaders || now.leaders == 1 && resized
	if notify {
		y.noticed = now.total
	}
	return notify
}

// account brings up to date the store's totals, its watcher and its set of awake members.
func (m *member) account() {
	l, asleep := m.loop, m.driver.Asleep()
	m.considerRecount(asleep)
	if m.tally.update(&l.store.totals, m.share(), asleep) {
		m.publishHealth()
		l.store.cfg.Watcher.Changed(m.handle)
	}
	if m.tally.awake == !asleep {
		return
	}
	m.tally.awake = !asleep
	m.handle.asleep.Store(asleep)
	if asleep {
		delete(l.awake, m)
	} else {
		l.awake[m] = struct{}{}
	}
}

func (m *member) share() (s share) {
	if m.stopped() || !m.initialised() {
		return s
	}
	s.bytes, s.total = m.handle.Bytes(), m.handle.TotalBytes()
	s.unsized = m.handle.Unsized()
	if m.driver.Self().Type.Settled() != rangedesc.Learner {
		s.replicas = 1
	}
	if m.driver.Leading() {
		s.leaders = 1
	}
	return s
}
