package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/spanmap"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// loop is all that the store's loop owns. Only that goroutine has a pointer to it.
type loop struct {
	store   *Store
	writes  *engine.Committer
	workers *workers

	members map[rangedesc.RangeID]*member
	index   *spanmap.Map[*Range] // Of the initialised members. The store has a clone.
	absent  absent
	awake   map[*member]struct{} // Those that are ticked.

	dirty  []*member // To be processed in this round.
	held   []*member // Kept from the workers in this round, and processed in the next.
	untold []*member // Oldest first. Some may have been told since.
	// deferred holds the work that waits for replicas to be idle. It is tried in each
	// round until it returns true.
	deferred []func() bool

	writeWaves, readWaves waves
	handled               mail // That of the last round.
	checker               entryChecker
	unflushedBytes        int          // The sum over the members.
	memory                apply.Memory // What the members keep those writes in.
	sweeps                int          // How many there have been.
	quarantine            quarantine
}

func newLoop(s *Store, run records.Run, absent absent) *loop {
	l := &loop{
		store: s, workers: newWorkers(s), absent: absent,
		members: map[rangedesc.RangeID]*member{}, awake: map[*member]struct{}{},
		index:      spanmap.New(func(r *Range) []byte { return *r.end.Load() }),
		writeWaves: newWaves(s.inbox.bell), readWaves: newWaves(s.inbox.bell),
	}
	l.writes = engine.NewCommitter(s.engine, run.Journal, func(event func()) { s.inbox.post(func(*loop) { event() }) })
	for _, r := range run.Replicas {
		self, _ := r.State.Desc.OnStore(s.ID())
		l.add(self, r).account() // The first heartbeat must not call the store empty.
	}
	l.haltDamagedLogs()
	l.publishIndex()
	return l
}

func (l *loop) run() {
	s := l.store
	defer l.shutDown()
	if s.cfg.Vetted != nil {
		select {
		case <-s.cfg.Vetted:
		case <-s.ctx.Done():
		}
	}
	l.workers.start()
	sweeper := time.NewTicker(sweepEvery)
	defer sweeper.Stop()
	shelver := time.NewTicker(s.cfg.ShelveEvery)
	defer shelver.Stop()
	ticker, ticking := time.NewTicker(raftgroup.Tick), true
	defer ticker.Stop()
	var lateness base.Lateness
	period := raftgroup.Tick
	// A round does no I/O, but it calls the host's logger and events, and they may not return.
	watch := s.engine.NewWatch()
	for s.ctx.Err() == nil {
		// While its disk is stalled the store falls silent, so that its ranges elect other leaders.
		if !s.engine.Stalled() {
			watch.Start()
			l.runRound()
			watch.Stop()
		}
		needed := len(l.awake)+len(l.untold) > 0 || l.writes.NeedsTick()
		if needed && !ticking {
			ticker.Reset(period)
		} else if !needed && ticking {
			ticker.Stop()
		}
		ticking = needed

		select {
		case <-s.inbox.bell:
		case <-s.Disk().IngestEnded:
		case due := <-ticker.C:
			// Raft's timeouts count ticks. While the store is starved they must last longer, or
			// every election would time out and add its messages to the load.
			lateness.Note(due)
			if next := max(raftgroup.Tick, lateness.RoundTrip(slowestTick)/2); next != period {
				period = next
				ticker.Reset(period)
			}
			watch.Start()
			l.tick()
			watch.Stop()
		case <-sweeper.C:
			l.sweep()
		case <-shelver.C:
			for _, m := range l.members {
				m.driver.Shelve()
			}
		case <-s.engine.StallChanged():
			l.shed()
		case <-s.Disk().Failed():
			s.stop(s.Disk().Err())
		case <-s.ctx.Done():
		}
	}
}

func (l *loop) runRound() {
	for _, m := range l.held {
		m.held = false
		l.touch(m)
	}
	l.held = l.held[:0]
	l.handled = l.store.inbox.take(l.handled)
	l.handle(l.handled)

	deferred := l.deferred
	l.deferred = nil
	for _, work := range deferred {
		l.whenIdle(work)
	}
	for _, w := range [...]*waves{&l.writeWaves, &l.readWaves} {
		for _, m := range w.startRound() {
			l.touch(m)
		}
	}
	for i := 0; i < len(l.dirty); i++ { // Processing one replica can touch others.
		m := l.dirty[i]
		m.dirty = false
		m.process()
	}
	clear(l.dirty)
	l.dirty = l.dirty[:0]

	l.store.cfg.Peers.Flush() // A leader's appends travel while it syncs its own copy.
	l.writes.EndRound()
}

func (l *loop) handle(in mail) {
	for _, call := range in.calls {
		call(l)
	}
	for _, frame := range in.frames {
		for i := range frame {
			l.receive(&frame[i])
		}
	}
	for _, r := range in.poked {
		r.poked.Store(false)
		l.with(r, func(*member) {})
	}
}

// touch has the loop process m in this round.
func (l *loop) touch(m *member) {
	if !m.dirty {
		m.dirty = true
		l.dirty = append(l.dirty, m)
	}
}

// with runs work on the member behind r and touches it, unless it has gone.
func (l *loop) with(r *Range, work func(*member)) {
	if m := l.members[r.id]; m != nil && m.handle == r {
		work(m)
		l.touch(m)
	}
}

// whenIdle runs work now and, for as long as it returns false, in each round.
func (l *loop) whenIdle(work func() bool) {
	if !work() {
		l.deferred = append(l.deferred, work)
	}
}

// idle reports whether nothing is under way for any of these replicas. If something is,
// they are all kept from further work until the next round, which its end starts.
func (l *loop) idle(members ...*member) bool {
	if !slices.ContainsFunc(members, (*member).busy) {
		return true
	}
	for _, m := range members {
		l.hold(m)
	}
	return false
}

func (l *loop) hold(m *member) {
	if !m.held {
		m.held = true
		l.held = append(l.held, m)
	}
}

// shed lets go of the requests that a stall has caught, so that they can follow
// their ranges to other leaders. It is also called when the stall ends.
func (l *loop) shed() {
	stalled := l.store.engine.Stalled()
	for _, m := range l.members {
		m.publishTenure()
		if stalled {
			m.proposals.recall() // Their worker may be waiting for the disk.
			m.dropRequests(l.store.errStalled())
		} else if m.driver.Leading() {
			l.store.cfg.Watcher.Changed(m.handle) // Meanwhile it did not count as the leader.
		}
	}
}

// shutDown ends all that waits on the store.
func (l *loop) shutDown() {
	s := l.store
	s.inbox.close()
	if err := cmp.Or(s.Disowned(), s.Disk().Err()); err != nil {
		s.log.Error("the store has stopped", errs.Attr(err))
		base.Emit(s.cfg.Events.Halt, base.HaltEvent{Store: s.ID(), Err: err})
	}
	s.unsaved.writeTo(l.writes)
	l.writes.Close(s.Disowned() != nil) // If the mark is lost even so, a peer will say it again.
	l.workers.close()
	for _, m := range l.members {
		m.stop(errs.Wrapf(context.Cause(s.ctx), "%v has stopped", s.ID()), nil)
	}
	close(s.ended)
}
