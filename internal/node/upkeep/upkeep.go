// Package upkeep is a node's background work. Each node looks after the ranges
// that it leads, so there is no coordinator. Work on ranges is woken by events,
// so what a cluster costs at rest does not grow with their number.
package upkeep

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/node/admin"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Upkeep implements store.Watcher.
type Upkeep struct {
	router       *route.Router
	operator     *admin.Operator
	log          *slog.Logger
	ctx          context.Context
	stop         context.CancelFunc
	tasks        base.Tasks
	doubted      *store.RangeSet
	changed      *store.RangeSet
	planner      *planner
	stopPlanning context.CancelFunc

	sharedIn atomic.Uint64 // The last term of range 1 in which this node shared the record.
}

// New returns a node's upkeep, which cleans up at once but does no more until Start.
func New(router *route.Router, operator *admin.Operator, manual bool, log *slog.Logger) *Upkeep {
	u := &Upkeep{router: router, operator: operator, log: log, doubted: store.NewRangeSet(), changed: store.NewRangeSet()}
	u.ctx, u.stop = context.WithCancel(context.Background())
	u.planner = &planner{
		Upkeep: u, manual: manual,
		states: map[*store.Range]*rangeState{}, waiting: map[*store.Range]time.Time{}, backoffs: map[rangedesc.StoreID]storeBackoff{},
		detoured: map[rangedesc.RangeID]time.Time{},
	}
	u.planner.ctx, u.stopPlanning = context.WithCancel(u.ctx)
	return u
}

// Start starts the planner, and the search for replicas that have been removed.
func (u *Upkeep) Start(stores []*store.Store) {
	u.planner.stores = stores
	u.tasks.Go(u.planner.run)
	u.tasks.Go(u.seekProof)
}

// StopPlanning stops all but clean-up.
func (u *Upkeep) StopPlanning() { u.stopPlanning() }

// Close stops all the work.
func (u *Upkeep) Close() {
	u.stop()
	u.tasks.Close()
}

// CleanUp implements store.Watcher.
func (u *Upkeep) CleanUp(ctx context.Context, r *store.Range) error {
	if !u.tasks.Enter() {
		return base.ErrClosed
	}
	defer u.tasks.Leave()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(u.ctx, cancel)()
	err := u.operator.CleanUp(ctx, r)
	if err != nil && ctx.Err() == nil && r.Abandoned() {
		u.log.Warn("clean-up failed", "range", r.ID(), errs.Attr(err))
	}
	u.changed.Add(r) // The planner passed it over while it had an owner.
	return err
}

// Changed implements store.Watcher. It is also called when an operation ends.
func (u *Upkeep) Changed(r *store.Range) {
	u.changed.Add(r)
	st := r.Status()
	if r.ID() != 1 || !st.Leading {
		return
	}
	lastShared := u.sharedIn.Swap(st.Term)
	if lastShared != st.Term {
		u.tasks.Go(func() { u.shareRecord(r) })
	}
}

// shareRecord puts the cluster record into the heartbeats, in case the node that
// last changed it stopped before it could.
func (u *Upkeep) shareRecord(r *store.Range) {
	ctx, cancel := context.WithTimeout(u.ctx, route.RequestTimeout)
	defer cancel()
	record, err := r.Record(ctx)
	if err != nil {
		u.sharedIn.Store(0) // The range's next change, or its next leader, tries again.
		return
	}
	u.router.Directory().Learn(wire.Directory{Record: record})
}

// Annotate adds to r's report what the background work knows of it.
func (u *Upkeep) Annotate(r *store.Range, report *wire.Report) {
	if report.Leader != report.Store {
		return
	}
	record := u.router.Directory().Record()
	if len(cluster.Effective(record.Policy).Cuts(report.Desc.Span, u.operator.Record)) == 0 {
		report.Cut = record.Version
	}
	report.Indivisible = u.requestKeys(r).Obstacle()
	report.Unmanaged, report.Trouble = u.planner.manual, u.planner.trouble(r)
	if err := r.Trouble(); err != nil {
		report.Trouble = "clean-up keeps failing: " + err.Error()
	}
}
