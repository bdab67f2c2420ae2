// Package publish tells the nodes that keep the index of ranges of those that this node leads.
package publish

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

const (
	// gatherFor is how long changes gather, so that a scatter's thousands share a few calls.
	gatherFor = 250 * time.Millisecond
	// callBytes bounds the reports in one call, and callTimeout its wait.
	callBytes   = 1 << 20
	callTimeout = 5 * time.Second
)

// Publisher is one node's. It is safe for concurrent use.
type Publisher struct {
	router  *route.Router
	changed *store.RangeSet
}

// New returns a publisher, which gathers changes at once and sends them once it is Run.
func New(router *route.Router) *Publisher {
	return &Publisher{router: router, changed: store.NewRangeSet()}
}

// Changed says that a range may have a new leader or descriptor. It does not block.
func (p *Publisher) Changed(r *store.Range) { p.changed.Add(r) }

// run is one start of a node, which begins with an empty index.
type run struct {
	node        rangedesc.NodeID
	incarnation uint64
}

func runOf(node wire.NodeInfo) run { return run{node.Node, node.Incarnation} }

// Run publishes until ctx ends. all returns the node's replicas.
func (p *Publisher) Run(ctx context.Context, all func() []*store.Range) {
	var current map[run]bool // The index nodes. True says that one has had all but the latest changes.
	for failures := 0; ctx.Err() == nil; {
		members := p.router.Directory().Changed.Next()
		var complete bool
		current, complete = p.round(ctx, current, all)
		pause := gatherFor
		if complete {
			failures = 0
			select {
			case <-p.changed.Bell:
			case <-members:
			case <-ctx.Done():
			}
		} else {
			failures++
			pause = retry.Options{InitialBackoff: gatherFor, MaxBackoff: callTimeout}.Backoff(failures)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// round sends the changes to each index node that was current, and everything to any other. It
// returns which are current now, and whether all are.
func (p *Publisher) round(ctx context.Context, was map[run]bool, all func() []*store.Range) (now map[run]bool, complete bool) {
	changes := led(p.changed.Take())
	everything := sync.OnceValue(func() []wire.Report { return led(all()) })
	nodes := p.router.Directory().IndexNodes()
	failures := make([]error, len(nodes))
	var sends sync.WaitGroup // One that does not answer must not make the others' news old.
	for i, node := range nodes {
		reports := changes
		if !was[runOf(node)] {
			reports = everything()
		}
		sends.Go(func() { failures[i] = p.send(ctx, node.Node, reports) })
	}
	sends.Wait()
	now = map[run]bool{}
	for i, node := range nodes {
		now[runOf(node)] = failures[i] == nil
	}
	return now, errors.Join(failures...) == nil
}

func led(ranges []*store.Range) (reports []wire.Report) {
	for _, r := range ranges {
		if st := r.Status(); st.Leading {
			reports = append(reports, wire.Report{Desc: st.Desc, Leader: r.Store().ID()})
		}
	}
	return reports
}

func (p *Publisher) send(ctx context.Context, to rangedesc.NodeID, reports []wire.Report) error {
	for len(reports) > 0 {
		n := 0
		for size := 0; n < len(reports) && size < callBytes; n++ {
			size += reports[n].Size()
		}
		call, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := p.router.Node(call, to, &wire.Request{Kind: wire.KindPublish, Admin: &wire.Admin{Reports: reports[:n]}})
		cancel()
		if err != nil {
			return err
		}
		reports = reports[n:]
	}
	return nil
}
