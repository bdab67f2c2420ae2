package store

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/spanmap"
	"github.com/rangekit/rangekit/internal/storage/budget"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/load"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Store is one disk's replicas. It is for any goroutine.
type Store struct {
	cfg     Config
	log     *slog.Logger
	engine  *engine.Engine
	lineage wire.Lineage

	ctx     context.Context // Ends when the store closes or fails, with that as its cause.
	stop    context.CancelCauseFunc
	runLoop func()        // Called once, by Start.
	ended   chan struct{} // Closed when the loop has stopped.
	tasks   base.Tasks    // The goroutines and calls that use the engine.
	closer  sync.WaitGroup

	inbox     inbox
	index     atomic.Pointer[spanmap.Map[*Range]] // The initialised replicas, as the loop last published them.
	totals    totals
	writeRoom *semaphore.Weighted // Of Tuning.WriteBytes.
	ids       *idSource
	unsaved   unsaved

	budget      *budget.Budget
	load        *load.Tracker
	nearbyReads load.Meter // They count towards the store's load, but no range's.
	sender      *sender
	receiver    *receiver
	mender      *mender
	counter     *counter
}

// Open loads a store's replicas. It serves once it is started.
func Open(cfg Config) (*Store, error) {
	cfg.Tuning = cfg.withDefaults()
	if cfg.SlowestClock == nil {
		cfg.SlowestClock = time.Now
	}
	if cfg.DeadAfter == nil {
		cfg.DeadAfter = func() time.Duration { return math.MaxInt64 }
	}
	if cfg.MaxRangeBytes == nil {
		cfg.MaxRangeBytes = func() int64 { return 0 }
	}
	if cfg.Protocol == nil {
		cfg.Protocol = func() uint32 { return wire.NewestProtocol }
	}
	s := &Store{
		cfg: cfg, log: cfg.Logger.With("store", cfg.Ident.Store), engine: engine.New(cfg.Disk),
		ended: make(chan struct{}), writeRoom: semaphore.NewWeighted(cfg.WriteBytes),
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.engine.OnSync = cfg.OnSync
	s.inbox.bell = base.NewBell()
	s.budget = budget.New(cfg.SnapshotRate)
	s.load = load.NewTracker()
	s.nearbyReads.Tracker = s.load
	s.sender = &sender{store: s, slots: snap.NewSlots(snapshotSlots)}
	s.receiver = &receiver{store: s, slots: snap.NewSlots(snapshotSlots), streams: map[*incoming]func(){}}
	s.mender = &mender{store: s}
	s.counter = &counter{store: s, bell: base.NewBell()}
	if err := s.loadReplicas(); err != nil {
		return nil, errs.Wrapf(err, "loading %v from %q", cfg.Ident.Store, cfg.Disk.Dir)
	}
	return s, nil
}

func (s *Store) loadReplicas() error {
	d := s.cfg.Disk
	run, err := records.BeginRun(d, s.ID(), s.cfg.Token, s.cfg.SegmentBytes)
	if err != nil {
		return err
	}
	s.lineage = run.Lineage
	if run.Stale != nil {
		s.stop(run.Stale) // It stays stopped, even with no peer there to say so.
	}
	s.mender.saved, err = d.RecallSuspects()
	if err != nil {
		return err
	}
	blocks, err := d.Number(keys.RangeBlocks.Key())
	if err != nil {
		return err
	}
	s.ids = newIDSource(s.ID(), blocks, s.saveBlocks)
	absent, err := loadAbsent(d, run.Replicas)
	if err != nil {
		return err
	}
	s.runLoop = newLoop(s, run, absent).run
	return nil
}

// Start starts the store's goroutines.
func (s *Store) Start() {
	s.tasks.Go(s.runLoop)
	s.tasks.Go(s.mender.run)
	s.tasks.Go(s.counter.run)
	s.tasks.Go(func() { s.load.Run(s.ctx) })
	s.closer.Go(func() {
		<-s.ended
		s.tasks.Close()
		s.engine.Close()
		if s.Disk().Err() != nil {
			// Left open, Pebble would retry its background work without a pause.
			_ = s.Disk().Close() // Its failure has been reported.
		}
	})
}

// Stop tells the store to stop, which fails all that waits on it.
func (s *Store) Stop() { s.stop(errors.New("its node has closed")) }

// Wait follows Stop, and returns when nothing uses the disk any more.
func (s *Store) Wait() { s.closer.Wait() }

// Use runs work, unless the store has stopped. The disk stays open until work returns.
func (s *Store) Use(work func(*engine.Engine) error) error {
	if !s.tasks.Enter() {
		return s.errStopped()
	}
	defer s.tasks.Leave()
	return work(s.engine)
}

// ID returns the store's ID.
func (s *Store) ID() rangedesc.StoreID { return s.cfg.Ident.Store }

// Disk returns the store's disk, for reading.
func (s *Store) Disk() *disk.Disk { return s.engine.Disk() }

// WaitToMove holds a bulk move back for as long as the store's requests need.
func (s *Store) WaitToMove(ctx context.Context) error { return s.budget.SpendOnMove(ctx) }

// Serving reports whether the store has requests that background work should give way to.
func (s *Store) Serving() bool { return s.budget.Limited() }

// pacing returns what background work calls after each piece that it has read.
func (s *Store) pacing(ctx context.Context) func(bytes int) error {
	yielder := disk.NewYielder()
	return func(bytes int) error {
		yielder.Yield()
		return s.budget.Spend(ctx, bytes)
	}
}

func (s *Store) errStopped() error {
	return errs.Errorf("%w: %v has stopped: %v", base.ErrStoreFailing, s.ID(), context.Cause(s.ctx))
}

func (s *Store) errStalled() error {
	return errs.Errorf("%w: %v has stalled, on its disk or in a callback", base.ErrStoreFailing, s.ID())
}
