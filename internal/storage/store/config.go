package store

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Peers is the way to other stores.
type Peers interface {
	// Send queues m, which is valid only during the call. It may be lost.
	Send(m *raftgroup.Message)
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

// Watcher does the background work that replicas need.
type Watcher interface {
	// CleanUp makes one try at finishing what an earlier owner or leader left on r. It
	// is called on a goroutine of its own. The rest are called on the loop, so they
	// must not block.
	CleanUp(ctx context.Context, r *Range) error
	// Changed says that the store has won or lost a range's leadership, or that a
	// range that it leads has a new state or size.
	Changed(r *Range)
	// Doubted says that a replica may have been removed. See Store.Prove.
	Doubted(r *Range)
}

// Observer is told what a store's leaders do. Its methods must not block.
type Observer interface {
	// TenureChanged is called on the loop when Range.Tenure has changed. Either may be nil.
	TenureChanged(r *Range, was, now *Tenure)
	// WantsWrites reports whether to call Wrote. It is asked once the writes have applied.
	WantsWrites() bool
	// Wrote is given spans that cover what a leader has applied, before its callers are answered.
	// It may keep them. It is called on any goroutine.
	Wrote(spans []rangedesc.Span)
}

// Config is what a store needs.
type Config struct {
	Disk     *disk.Disk
	Ident    wire.Ident
	Machine  base.StateMachine
	Peers    Peers
	Liveness Liveness
	Watcher  Watcher
	Observer Observer
	Events   base.Events
	OnSync   engine.SyncObservers
	Logger   *slog.Logger
	// Token marks this start in the store's lineage.
	Token uint64
	// Vetted, unless it is nil, keeps the store out of its Raft groups until it is
	// closed. By then the peers have had their chance to say that the store is stale.
	Vetted <-chan struct{}
	// SlowestClock gives the time by which request IDs expire. Nil is time.Now.
	SlowestClock func() time.Time
	// DeadAfter gives the time for which a replica may be stuck before it counts as broken.
	// Nil is for ever. It is called on the loop.
	DeadAfter func() time.Duration
	// MaxRangeBytes gives the size past which the Watcher splits a range, or zero if it does
	// not. Nil gives zero. It is called on the loop.
	MaxRangeBytes func() int64
	// Nearness is greater for two nodes that are nearer to each other. With nil, a leader sends
	// each of its snapshots itself.
	Nearness func(a, b rangedesc.NodeID) int
	// Protocol gives the cluster's. Nil is the newest.
	Protocol func() uint32
	Tuning
}

// Tuning holds the limits. Zero fields are defaults.
type Tuning struct {
	Retention raftgroup.Retention
	// SmallSnapshotBytes is the size up to which a snapshot skips the queue and
	// joins the group commit.
	SmallSnapshotBytes int64
	// BatchSnapshotBytes is the size up to which one that has queued and streamed still joins the
	// group commit. An ingest costs several syncs and a flush of the memtable, whatever its size.
	BatchSnapshotBytes int64
	// SnapshotRate is the most bytes a second that the store sends in snapshots.
	SnapshotRate int64
	// WriteBytes bounds the writes that are accepted and not yet committed.
	WriteBytes int64
	// BacklogBytes bounds what a follower has committed and not applied. A quarter
	// of it bounds what all of them have waiting for the journal.
	BacklogBytes int64
	// SegmentBytes is the size of each of the journal's segments.
	SegmentBytes int64
	// WakeAtOnce is how many replicas may be awake before a lost peer wakes no more for the moment. By
	// default that is a few ticks' worth of elections.
	WakeAtOnce int
	// ShelveEvery is how often sleeping replicas are offered to raftgroup.Driver.Shelve.
	ShelveEvery time.Duration
}

func (t Tuning) withDefaults() Tuning {
	return Tuning{
		Retention:          t.Retention,
		SmallSnapshotBytes: cmp.Or(t.SmallSnapshotBytes, 1<<20),
		BatchSnapshotBytes: cmp.Or(t.BatchSnapshotBytes, 4<<20),
		SnapshotRate:       cmp.Or(t.SnapshotRate, 2<<30),
		WriteBytes:         cmp.Or(t.WriteBytes, 128<<20),
		BacklogBytes:       cmp.Or(t.BacklogBytes, 256<<20),
		SegmentBytes:       cmp.Or(t.SegmentBytes, 16<<20),
		WakeAtOnce:         cmp.Or(t.WakeAtOnce, 4*maxElections),
		ShelveEvery:        cmp.Or(t.ShelveEvery, sweepEvery),
	}
}

// rangeWriteBytes bounds the writes that one range has accepted and not yet applied. By
// default the rest of WriteBytes has room for the largest command.
func (t Tuning) rangeWriteBytes() int64 { return t.WriteBytes - t.WriteBytes/8*3 }
