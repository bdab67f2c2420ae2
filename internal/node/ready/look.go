package ready

import (
	"context"
	"slices"
	"sync"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// look gathers the evidence on the node. A peer that has not answered when ctx ends is silent.
func (p *Prober) look(ctx context.Context) evidence {
	directory := p.router.Directory()
	e := evidence{self: directory.Hello().From, wasReady: p.ready.Load(), ranges: map[rangedesc.RangeID]*rangeEvidence{}}
	var mu sync.Mutex // Guards e while asks run.
	var asks sync.WaitGroup
	for _, peer := range directory.Snapshot().Nodes {
		if peer.Node == e.self {
			continue
		}
		asks.Go(func() {
			reports, err := p.ask(ctx, peer.Node)
			mu.Lock()
			defer mu.Unlock()
			for i := range reports {
				e.addReport(&reports[i])
			}
			if err != nil {
				e.silent = append(e.silent, peer.Node)
			}
		})
	}
	asks.Wait()
	// The node's own view comes last, since the asks may have taken long enough to change it.
	e.stores = directory.Stores()
	for _, s := range p.stores {
		if s.Disowned() != nil {
			continue
		}
		for _, r := range s.Ranges(rangedesc.Span{}) {
			st := r.Status()
			e.addOwn(s.ID(), ownReplica{
				desc: st.Desc, term: st.Term, led: st.Leader != 0, leads: st.Leading,
				halted: errors.Is(st.Stopped, base.ErrHalt), condition: r.Condition(),
			})
		}
	}
	return e
}

// ask returns a peer's reports on this node's ranges. A peer of an older version gives all that it has.
func (p *Prober) ask(ctx context.Context, peer rangedesc.NodeID) (reports []wire.Report, err error) {
	for rest := new(rangedesc.Span); rest != nil; {
		req := &wire.Request{Kind: wire.KindReplicas, Span: *rest, Admin: &wire.Admin{Follower: p.stores[0].ID()}}
		resp, err := p.router.Node(ctx, peer, req)
		if err != nil {
			return reports, err
		}
		reports = append(reports, resp.Reports...)
		rest = resp.Rest
	}
	return reports, nil
}

// Relevant is a peer's side of a probe. It keeps those of its replicas whose reports bear on a
// node: of the node's ranges, all but the sound followers of a leader. So a probe fetches
// about one report for each of the node's replicas, however large the cluster is.
func Relevant(replicas []*store.Range, node rangedesc.NodeID) []*store.Range {
	return slices.DeleteFunc(replicas, func(r *store.Range) bool {
		st := r.Status()
		shared := slices.ContainsFunc(st.Desc.Replicas, func(o rangedesc.Replica) bool { return o.NodeID == node })
		follows := st.Leader != 0 && st.Leader != st.ID && r.Stuck() == "" // One that has stopped knows no leader.
		return !shared || follows
	})
}
