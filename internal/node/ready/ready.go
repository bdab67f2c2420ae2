// Package ready decides whether a node's replicas have caught up.
//
// Only a leader knows what a replica lacks, or that a store should have a replica which it has
// never had. So a probe asks the peers for their reports of the node's ranges. Those are what
// the stores' loops last published, so no range is woken.
package ready

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/retry"
)

const (
	// patience is how long a probe gives a replica to catch up. After a split, a move or a
	// change of leader, a sound one is in doubt for a few ticks.
	patience = replica.BehindAfter
	// settling is how long leaders take to publish that a node has restarted.
	settling = 2 * raftgroup.Tick
)

// Prober probes one node. It is safe for concurrent use, and has no goroutine between probes.
type Prober struct {
	router  *route.Router
	stores  []*store.Store
	settled time.Time   // Before this, reports may be of the node's last run.
	ready   atomic.Bool // The verdict of the last probe.
}

// New returns the prober of a node that has just met its peers.
func New(router *route.Router, stores []*store.Store) *Prober {
	return &Prober{router: router, stores: stores, settled: time.Now().Add(settling)}
}

// Probe returns nil if the node's replicas have caught up. Otherwise it returns
// ErrUnavailable with the ranges that have not, or the error of ctx.
func (p *Prober) Probe(ctx context.Context) error {
	select {
	case <-time.After(time.Until(p.settled)):
	case <-ctx.Done():
	}
	faults := p.lastingFaults(ctx)
	if err := ctx.Err(); err != nil {
		return errs.Wrapf(err, "asking whether the node's replicas have caught up")
	}
	p.ready.Store(len(faults) == 0)
	return faults.err()
}

// lastingFaults returns the faults that do not clear within the probe's patience. Each need
// clear only once, since a busy node may never be without some range that is changing.
func (p *Prober) lastingFaults(ctx context.Context) faults {
	wait := patience
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2) // A peer that has just died must not cost the caller its verdict.
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	lasting := p.look(ctx).faults()
	backoff := retry.Options{InitialBackoff: raftgroup.Tick, MaxBackoff: 4 * raftgroup.Tick}
	for try := 1; len(lasting) > 0 && !slices.ContainsFunc(lasting, fault.isFirm); try++ {
		if backoff.Wait(ctx, try) != nil {
			break
		}
		now := p.look(ctx).faults()
		if ctx.Err() != nil {
			break // The answers that are missing could be those that show the faults.
		}
		lasting = now.remaining(lasting)
	}
	return lasting
}
