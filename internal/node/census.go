package node

import (
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/node/metrics"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// census describes the node for a scrape, from what its stores' loops last published.
func (n *Node) census() metrics.Census {
	c := metrics.Census{CertificateExpires: n.certificate.expires.Load(), Stores: n.storeCensus()}
	view := cluster.NewView(cluster.Effective(n.monitor.Record().Policy), n.monitor.Stores(), time.Now())
	for _, s := range n.Stores {
		for _, r := range s.Ranges(rangedesc.Span{}) {
			countReplica(&c, r, view)
		}
	}
	return c
}

// countReplica adds r to c. A range's health is counted by the node that has its first
// sound replica, and not by its leader, since a range in trouble may have none.
func countReplica(c *metrics.Census, r *store.Range, view *cluster.View) {
	count := func(n *int, is bool) {
		if is {
			*n++
		}
	}
	st, report := r.Status(), r.Report()
	sound := func(o rangedesc.Replica) bool { return view.Sound(r.ID(), o) }
	c.Replicas++
	count(&c.Leaders, st.Leading)
	count(&c.Halted, errors.Is(st.Stopped, base.ErrHalt))
	count(&c.Stuck, report.Stuck != "" || report.Hung > 0)
	c.Unapplied += r.Unapplied()

	behind := len(view.Behind(report))
	c.BehindReplicas += behind
	count(&c.BehindRanges, behind > 0)
	for _, o := range st.Desc.Replicas {
		if o.Type != rangedesc.Learner && sound(o) {
			c.Lag = max(c.Lag, r.LagOf(o.ReplicaID))
		}
	}

	// Without a live quorum it is counted below.
	count(&c.Unavailable, st.Leading && !report.Serves() && view.HasQuorum(st.Desc))
	first := slices.IndexFunc(st.Desc.Replicas, sound)
	if first >= 0 && st.Desc.Replicas[first].StoreID == r.Store().ID() {
		count(&c.UnderReplicated, view.UnderReplicated(st.Desc))
		count(&c.Unavailable, !view.HasQuorum(st.Desc))
	}
}

// storeCensus describes the node's stores, but for those that are retired: they are meant to be down.
func (n *Node) storeCensus() []metrics.Store {
	record := n.monitor.Record()
	infos := slices.DeleteFunc(n.storeInfos(), func(info wire.StoreInfo) bool {
		member, _ := record.Member(info.Store)
		return member.Retired
	})
	stores := make([]metrics.Store, len(infos))
	var asks sync.WaitGroup // So that disks which have hung share one wait.
	for i, info := range infos {
		stores[i].StoreInfo = info
		if s, err := n.store(info.Store); err == nil {
			asks.Go(func() { stores[i].Stats = s.Stats() })
		}
	}
	asks.Wait()
	return stores
}
