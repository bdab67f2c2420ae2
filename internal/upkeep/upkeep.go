// Package upkeep is a node's background work. Each node looks after the ranges
// that it leads, so there is no coordinator. All of it is woken by events, and
// a cluster at rest does none.
package upkeep

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/rangekit/rangekit/internal/admin"
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/route"
	"github.com/rangekit/rangekit/internal/store"
	"github.com/rangekit/rangekit/internal/wire"
)

// Upkeep implements store.Watcher.
type Upkeep struct {
	router   *route.Router
	operator *admin.Operator
	log      *slog.Logger
	ctx      context.Context
	stop     context.CancelFunc
	tasks    base.Tasks
	doubted  *rangeSet

	mu       sync.Mutex
	cleaning map[*store.Range]error // The last failure of each clean-up under way.
}

// New returns a node's upkeep, which cleans up at once but does no more until Start.
func New(router *route.Router, operator *admin.Operator, log *slog.Logger) *Upkeep {
	u := &Upkeep{router: router, operator: operator, log: log, doubted: newRangeSet(), cleaning: map[*store.Range]error{}}
	u.ctx, u.stop = context.WithCancel(context.Background())
	return u
}

// Start starts the rest.
func (u *Upkeep) Start(stores []*store.Store, manual bool) {
	u.tasks.Go(u.seekProof)
}

// StopPlanning stops all but clean-up.
func (u *Upkeep) StopPlanning() {}

// Close stops all the work.
func (u *Upkeep) Close() {
	u.stop()
	u.tasks.Close()
}

// Changed implements store.Watcher. It is also called when an operation ends.
func (u *Upkeep) Changed(r *store.Range) {
	u.cleanUp(r)
	if r.ID() == 1 {
		u.tasks.Go(func() { u.shareRecord(r) })
	}
}

// shareRecord puts the cluster record into the heartbeats, in case the node that
// changed it last did not live to.
func (u *Upkeep) shareRecord(r *store.Range) {
	if record, err := r.Record(); err == nil { // If not, the range has a new leader, which will.
		u.router.Directory().Learn(wire.Directory{Record: record})
	}
}

// Trouble returns why work that r needs is not getting done, or "".
func (u *Upkeep) Trouble(r *store.Range) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	if err := u.cleaning[r]; err != nil {
		return "clean-up keeps failing: " + err.Error()
	}
	return ""
}

// rangeSet is replicas that wait for a worker. It is bounded by their number.
type rangeSet struct {
	bell   base.Bell
	mu     sync.Mutex
	ranges map[*store.Range]struct{}
}

func newRangeSet() *rangeSet { return &rangeSet{bell: base.NewBell()} }

func (s *rangeSet) add(r *store.Range) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ranges == nil {
		s.ranges = map[*store.Range]struct{}{}
	}
	s.ranges[r] = struct{}{}
	s.bell.Ring()
}

func (s *rangeSet) take() []*store.Range {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := slices.Collect(maps.Keys(s.ranges))
	s.ranges = nil
	return taken
}
