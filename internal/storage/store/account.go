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

	// broken has the replicas that halted over a fault of their own, and the ranges in quarantine.
	// stuck has those that have long been stuck.
	broken, stuck rangeSet
}

// unfit returns the first of the replicas that should be replaced, and those of them that are only stuck.
func (t *totals) unfit(most int) (all, onlyStuck []rangedesc.RangeID) {
	broken := t.broken.sorted()
	all = slices.Concat(broken, t.stuck.sorted())
	slices.Sort(all)
	all = slices.Compact(all)
	all = all[:min(len(all), most)]
	for _, id := range all {
		if _, isBroken := slices.BinarySearch(broken, id); !isBroken {
			onlyStuck = append(onlyStuck, id)
		}
	}
	return all, onlyStuck
}

// rangeSet is a set of ranges, for any goroutine.
type rangeSet struct {
	mu  sync.Mutex
	ids map[rangedesc.RangeID]bool
}

func (s *rangeSet) set(id rangedesc.RangeID, in bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !in:
		delete(s.ids, id)
	case s.ids == nil:
		s.ids = map[rangedesc.RangeID]bool{id: true}
	default:
		s.ids[id] = true
	}
}

func (s *rangeSet) has(id rangedesc.RangeID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ids[id]
}

func (s *rangeSet) sorted() []rangedesc.RangeID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.ids))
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
	overdue bool  // It is in totals.stuck.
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
	m.publishTenure()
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
