package store

import (
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const (
	sweepEvery  = 10 * time.Second
	slowestTick = 2 * time.Second
	// A replica that has heard from no leader for doubtTicks asks whether it was
	// removed, and asks again each time as many have passed.
	doubtTicks = 30
	// Of the replicas that do not tick, each sweep doubts one in doubtSweeps.
	doubtSweeps = 30
	// maxElections is how many elections a store has under way at once. Started together,
	// thousands would each take longer than a candidate waits, and all start again.
	maxElections = 256
)

func (l *loop) tick() {
	if l.store.engine.Stalled() {
		return
	}
	l.store.Disk().LimitCompactions(l.store.budget.Compactions())
	elections, leaderless := 0, 0
	for m := range l.awake {
		if m.driver.Electing() {
			elections++
		}
		if m.driver.Leaderless() {
			leaderless++
		}
	}
	l.tellUntold(max(min(maxElections-elections, l.store.cfg.WakeAtOnce-leaderless), leastWoken))
	for m := range l.awake {
		was, most := m.driver.Electing(), maxElections
		if m.handle.awaited.Load() > 0 {
			most *= 2 // So that it does not queue behind the idle ranges.
		}
		m.tick(elections >= most)
		if !was && m.driver.Electing() {
			elections++
		}
	}
	l.writes.Tick()
}

func (m *member) tick(noElection bool) {
	l := m.loop
	m.unflushed.tick()
	m.log.Tick()
	m.tickStall()
	m.growth.tick(m.sizeWithLog())
	busy := m.busy() || m.unflushed.data != nil || !m.proposals.empty() || !m.reads.empty() || m.growth.over
	m.driver.Tick(raftgroup.Load{Busy: busy, Stuck: m.stall.stuck(), NoElection: noElection, Stored: m.unflushed.stored})
	if m.initialised() {
		m.publishHealth()
	}
	l.touch(m)
	if m.driver.Asleep() {
		m.log.Rest()
	}
	if silent := m.driver.Silent(); silent == 0 || silent%doubtTicks != 0 {
		return
	}
	if !m.initialised() {
		l.absent.keepVote(m.handle.id, m.log.Hard())
		l.forget(m, errors.New("no leader wants it"), nil)
		return
	}
	m.proposals.abandon(errors.New("the replica has lost touch with its range"))
	l.store.cfg.Watcher.Doubted(m.handle)
}

// sweep does the slow work, which sleeping replicas need too.
func (l *loop) sweep() {
	l.sweeps++
	for id, m := range l.members {
		if !m.initialised() {
			continue
		}
		if m.stopped() || !m.tally.awake && (int(id%doubtSweeps)+l.sweeps)%doubtSweeps == 0 {
			l.store.cfg.Watcher.Doubted(m.handle)
		}
		m.sweepReceipts()
		m.sweepSize()
	}
}

// sweepReceipts expires request IDs through the log, so that replicas agree. It goes
// by the slowest clock, so that none expires early because a leader's clock is ahead.
func (m *member) sweepReceipts() {
	underWay := m.sweepAt.Term == m.driver.Hard().Term && m.applied.Last.Index < m.sweepAt.Index
	if m.applied.Stats.ReceiptBytes == 0 || underWay || m.driver.State().FrozenBy != 0 {
		return
	}
	if now := m.loop.store.cfg.SlowestClock(); apply.SweepDue(m.applied, now) {
		m.sweepAt, _ = m.driver.Propose(wire.Encode(&wire.Entry{Time: now.UnixNano(), Sweep: true}))
		m.loop.touch(m)
	}
}
