// Package publish tells the nodes that keep the index of ranges of those that this node leads.
package publish

import (
	"context"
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
	router *route.Router

	mu    sync.RWMutex
	feeds map[run]*feed // One for each index node, so that none waits for another.
}

// run is one start of a node, which begins with an empty index.
type run struct {
	node        rangedesc.NodeID
	incarnation uint64
}

// feed is what one index node has yet to be told. A goroutine sends it until stop is called.
type feed struct {
	unsent *store.RangeSet
	stop   context.CancelFunc
}

// New returns a publisher, which does nothing until it is Run.
func New(router *route.Router) *Publisher { return &Publisher{router: router, feeds: map[run]*feed{}} }

// Changed says that a range may have a new leader or descriptor. It does not block.
func (p *Publisher) Changed(r *store.Range) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, f := range p.feeds {
		f.unsent.Add(r)
	}
}

// Run publishes until ctx ends. all returns the node's replicas.
func (p *Publisher) Run(ctx context.Context, all func() []*store.Range) {
	var senders sync.WaitGroup
	defer senders.Wait()
	for ctx.Err() == nil {
		changed := p.router.Directory().Changed.Next()
		p.follow(p.router.Directory().IndexNodes(), func(to rangedesc.NodeID) *feed {
			life, stop := context.WithCancel(ctx)
			f := &feed{unsent: store.NewRangeSet(), stop: stop}
			senders.Go(func() { p.serve(life, to, f.unsent, all) })
			return f
		})
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// follow starts a feed for each of nodes that has none, and stops the others.
func (p *Publisher) follow(nodes []wire.NodeInfo, start func(rangedesc.NodeID) *feed) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := map[run]*feed{}
	for _, node := range nodes {
		to := run{node.Node, node.Incarnation}
		kept[to] = p.feeds[to]
		if kept[to] == nil {
			kept[to] = start(node.Node)
		}
	}
	for to, f := range p.feeds {
		if kept[to] == nil {
			f.stop()
		}
	}
	p.feeds = kept
}

// serve tells one node of all the ranges, and then of each change, until ctx ends.
func (p *Publisher) serve(ctx context.Context, to rangedesc.NodeID, unsent *store.RangeSet, all func() []*store.Range) {
	backoff := retry.Options{InitialBackoff: gatherFor, MaxBackoff: callTimeout}
	if backoff.Wait(ctx, 1) != nil {
		return
	}
	unsent.Add(all()...)
	for failures := 0; ctx.Err() == nil; {
		ranges := unsent.Take()
		if p.send(ctx, to, led(ranges)) == nil {
			failures = 0
		} else {
			failures++
			unsent.Add(ranges...)
		}
		select {
		case <-unsent.Bell:
			_ = backoff.Wait(ctx, 1+failures) // It fails only once ctx has ended.
		case <-ctx.Done():
		}
	}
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
