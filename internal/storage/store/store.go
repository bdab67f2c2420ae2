// Package store runs one disk's replicas.
//
// One goroutine, the loop, owns every replica's Raft state. It works in rounds:
// it takes what has arrived, lets each replica that is affected do its work, and
// ends with one frame to each peer and one to the journal. It never waits for a
// sync or for the state machine. Two lanes tell it what has become durable, and
// a few workers apply entries, at most one worker to a range.
//
// Other goroutines reach the loop only through its inbox. They read a replica's
// state from its replica.Status, and run queries themselves.
//
// Anything that changes which replicas exist or what they span (a descriptor
// transaction, a snapshot, a removal) is done on the loop, while no worker has
// those replicas, in one atomic write.
package store

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/google/btree"
	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Peers is the way to other stores.
type Peers interface {
	// Send queues m, which is valid only during the call. It may be lost.
	Send(m *wire.RaftMessage)
	// Flush sends what is queued.
	Flush()
	// Snapshot opens a stream whose far end goes to Store.ReceiveSnapshot.
	Snapshot(ctx context.Context, to rangedesc.NodeID) (wire.Stream, error)
}

// Liveness is what the node knows of the cluster's stores.
type Liveness interface {
	// Store returns a store's node and health, and its node's incarnation.
	Store(id rangedesc.StoreID) (s replica.Store, incarnation uint64, known bool)
}

// Watcher hears of what needs background work. It is called on the loop, so it
// must not block.
type Watcher interface {
	// Changed says that the store has won or lost a range's leadership, or that a
	// range that it leads has a new state or size.
	Changed(r *Range)
	// Doubted says that a replica may have been removed. See Store.Prove.
	Doubted(r *Range)
}

// Config is what a store needs.
type Config struct {
	Disk     *disk.Disk
	Ident    wire.Ident
	Machine  base.StateMachine
	Peers    Peers
	Liveness Liveness
	Watcher  Watcher
	Events   base.Events
	Logger   *slog.Logger
	// Token marks this start in the store's lineage.
	Token uint64
	// Vetted, unless it is nil, keeps the store out of its Raft groups until it is
	// closed. By then the peers have had their chance to say that the store is stale.
	Vetted <-chan struct{}
	// SlowestClock gives the time by which request IDs expire. Nil is time.Now.
	SlowestClock func() time.Time
	Tuning
}

// Tuning holds the limits. Zero fields are defaults.
type Tuning struct {
	Retention group.Retention
	// SmallSnapshotBytes is the size up to which a snapshot skips the queue and
	// joins the group commit.
	SmallSnapshotBytes int64
	// SnapshotRate is the most bytes a second that the store sends in snapshots.
	SnapshotRate int64
	// WriteBytes bounds the writes that are accepted and not yet applied.
	WriteBytes int64
	// BacklogBytes bounds what a follower has committed and not applied. A quarter
	// of it bounds what all of them have waiting for the journal.
	BacklogBytes int64
	// SegmentBytes is the size of each of the journal's segments.
	SegmentBytes int64
}

func (t Tuning) withDefaults() Tuning {
	return Tuning{
		Retention:          cmp.Or(t.Retention, group.DefaultRetention()),
		SmallSnapshotBytes: cmp.Or(t.SmallSnapshotBytes, 1<<20),
		SnapshotRate:       cmp.Or(t.SnapshotRate, 2<<30),
		WriteBytes:         cmp.Or(t.WriteBytes, 128<<20),
		BacklogBytes:       cmp.Or(t.BacklogBytes, 256<<20),
		SegmentBytes:       cmp.Or(t.SegmentBytes, 16<<20),
	}
}

// rangeWriteBytes is how much of WriteBytes one range may hold. By default the
// rest has room for the largest command.
func (t Tuning) rangeWriteBytes() int64 { return t.WriteBytes - t.WriteBytes/8*3 }

// Store is one disk's replicas.
type Store struct {
	cfg    Config
	disk   *disk.Disk
	log    *slog.Logger
	ctx    context.Context // Ends when the store closes or fails, with that as its cause.
	stop   context.CancelCauseFunc
	ended  chan struct{} // Closed when the loop has stopped.
	tasks  base.Tasks    // All that use the disk.
	closer sync.WaitGroup

	inbox    inbox
	jobs     chan *job
	journal  *raftlog.Journal
	lineage  wire.Lineage
	syncs    atomic.Uint64                         // Of this run, counting only those that have ended and that a promise waited for.
	index    atomic.Pointer[btree.BTreeG[indexed]] // The initialised replicas. Copied on write.
	stalls   atomic.Int32                          // The lanes whose sync is overdue.
	stalling base.Bell                             // Rings as one is counted.
	memory   apply.Memory
	budget   *semaphore.Weighted
	load     struct{ replicas, leaders, bytes, requests atomic.Int64 }

	sending, receiving *snap.Slots
	pacer              *snap.Pacer

	mu       sync.Mutex
	reserved []*incoming // The large snapshots being received.
	broken   map[rangedesc.RangeID]bool
	unsaved  map[keys.Kind][]byte // What Save was given, until the loop writes it.

	ids struct {
		turn *semaphore.Weighted
		next int64 // The next range ID, or a multiple of IDBlock if there is none.
	}

	loopState
}

// indexed is a replica under its start key, which never changes.
type indexed struct {
	start []byte
	r     *Range
}

// Open loads a store's replicas. It serves once it is started.
func Open(cfg Config) (*Store, error) {
	cfg.Tuning = cfg.withDefaults()
	if cfg.SlowestClock == nil {
		cfg.SlowestClock = time.Now
	}
	s := &Store{
		cfg: cfg, disk: cfg.Disk, log: cfg.Logger.With("store", cfg.Ident.Store),
		jobs:    make(chan *job, 1024),
		budget:  semaphore.NewWeighted(cfg.WriteBytes),
		sending: snap.NewSlots(4), receiving: snap.NewSlots(4),
		ended: make(chan struct{}), broken: map[rangedesc.RangeID]bool{}, unsaved: map[keys.Kind][]byte{},
	}
	s.pacer = snap.NewPacer(cfg.SnapshotRate, s.load.requests.Load)
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.inbox.bell, s.stalling = base.NewBell(), base.NewBell()
	s.writeWave, s.readWave = newWaves(s.inbox.bell), newWaves(s.inbox.bell)
	s.ranges, s.awake = map[rangedesc.RangeID]*Range{}, map[*Range]struct{}{}
	const degree = 4 // Low, since each change copies the nodes on its path.
	s.tree = btree.NewG(degree, func(a, b indexed) bool { return bytes.Compare(a.start, b.start) < 0 })
	s.journalLane, s.diskLane, s.ids.turn = newLane(), newLane(), semaphore.NewWeighted(1)
	if err := s.loadRanges(); err != nil {
		return nil, errors.Wrapf(err, "loading %v from %q", cfg.Ident.Store, cfg.Disk.Dir)
	}
	s.publishIndex()
	return s, nil
}

// Start starts the store's goroutines.
func (s *Store) Start() {
	s.tasks.Go(s.runLoop)
	s.tasks.Go(func() { s.runLane(&s.journalLane) })
	s.tasks.Go(func() { s.runLane(&s.diskLane) })
	for range min(max(runtime.GOMAXPROCS(0), 4), 16) {
		s.tasks.Go(s.runWorker)
	}
	s.closer.Go(func() {
		<-s.ended
		s.tasks.Close()
		if s.disk.Err() != nil {
			// Left open, Pebble would retry its background work without a pause.
			_ = s.disk.Close() // Its failure has been reported.
		}
	})
}

// Use runs work on the disk, unless the store has stopped.
func (s *Store) Use(work func(*disk.Disk) error) error {
	if !s.tasks.Enter() {
		return s.stopped()
	}
	defer s.tasks.Leave()
	return work(s.disk)
}

// Stop tells the store to stop, which fails all that waits on it.
func (s *Store) Stop() { s.stop(errors.New("its node has closed")) }

// Wait follows Stop, and returns when nothing uses the disk any more.
func (s *Store) Wait() { s.closer.Wait() }

// ID returns the store's ID.
func (s *Store) ID() rangedesc.StoreID { return s.cfg.Ident.Store }

// WaitToMove holds a bulk move back for a moment if the store is serving requests.
func (s *Store) WaitToMove(ctx context.Context) error { return s.pacer.WaitToMove(ctx) }

// Disk returns the store's disk.
func (s *Store) Disk() *disk.Disk { return s.disk }

// stopped is the error for a request that the store can no longer take.
func (s *Store) stopped() error {
	return errors.Newf("%w: %v has stopped: %v", base.ErrStoreFailing, s.ID(), context.Cause(s.ctx))
}

// Find returns the initialised replica that holds key, or nil.
func (s *Store) Find(key []byte) (found *Range) {
	s.index.Load().DescendLessOrEqual(indexed{start: key}, func(e indexed) bool {
		if e.r.Status().Desc.Span.Contains(key) {
			found = e.r
		}
		return false
	})
	return found
}

// Ranges returns the initialised replicas that overlap span, in key order.
func (s *Store) Ranges(span rangedesc.Span) []*Range { return overlapping(s.index.Load(), span) }

func overlapping(tree *btree.BTreeG[indexed], span rangedesc.Span) (found []*Range) {
	tree.DescendLessOrEqual(indexed{start: span.Start}, func(e indexed) bool {
		if !bytes.Equal(e.start, span.Start) && e.r.Status().Desc.Span.Contains(span.Start) {
			found = append(found, e.r)
		}
		return false
	})
	tree.AscendGreaterOrEqual(indexed{start: span.Start}, func(e indexed) bool {
		within := span.EndsAfter(e.start)
		if within {
			found = append(found, e.r)
		}
		return within
	})
	return found
}

func (s *Store) publishIndex() { s.index.Store(s.tree.Clone()) }
