package node

import (
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/node/metrics"
	"github.com/rangekit/rangekit/rangedesc"
)

// census counts the node's replicas. A range's health is counted by the node that has its
// first sound replica, and not by its leader, since a range in trouble may have none.
func (n *Node) census() (c metrics.Census) {
	view := cluster.NewView(cluster.Effective(n.monitor.Record().Policy), n.monitor.Stores(), time.Now())
	count := func(n *int, is bool) {
		if is {
			*n++
		}
	}
	for _, s := range n.Stores {
		for _, r := range s.Ranges(rangedesc.Span{}) {
			st := r.Status()
			c.Replicas++
			count(&c.Leaders, st.Leading)
			count(&c.Halted, errors.Is(st.Stopped, base.ErrHalt))
			report := r.Report()
			count(&c.Stuck, report.Stuck != "" || report.Hung > 0)
			// Without a live quorum it is counted below.
			count(&c.Unavailable, st.Leading && !report.Serves() && view.HasQuorum(st.Desc))
			ailments := r.Ailments()
			count(&c.Behind, slices.ContainsFunc(st.Desc.Replicas, func(o rangedesc.Replica) bool {
				return o.Type != rangedesc.Learner && view.Sound(r.ID(), o) && !ailments.Fit(o)
			}))
			first := slices.IndexFunc(st.Desc.Replicas, func(o rangedesc.Replica) bool { return view.Sound(r.ID(), o) })
			if first >= 0 && st.Desc.Replicas[first].StoreID == s.ID() {
				count(&c.UnderReplicated, view.UnderReplicated(st.Desc))
				count(&c.Unavailable, !view.HasQuorum(st.Desc))
			}
		}
	}
	c.CertificateExpires = int(n.certificate.expires.Load())
	return c
}
