package node

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// checkRecord checks that a node with this machine may be part of record's cluster.
func checkRecord(record wire.Record, machine string) error {
	if record.Protocol > wire.NewestProtocol {
		return cluster.TooOld("this node", wire.NewestProtocol, record.Protocol)
	}
	return cluster.CheckMachine(machine, record.Machine, "the cluster")
}

// upgrade moves the cluster on to this version's protocol, as soon as every node is
// ready. Each node tries, and the first to succeed ends it for all.
func (n *Node) upgrade() {
	for n.ctx.Err() == nil && n.monitor.Record().Protocol < wire.NewestProtocol {
		changed := n.monitor.Changed.Next()
		n.tryUpgrade(n.ctx)
		select {
		case <-changed:
		case <-time.After(time.Second): // A store may have been silent for long enough.
		case <-n.ctx.Done():
		}
	}
}

func (n *Node) tryUpgrade(ctx context.Context) {
	change := cluster.Upgrade(n.monitor.Record(), n.monitor.Stores(), n.monitor.Hello().Machine, time.Now())
	if change == nil {
		return
	}
	if _, err := n.Router.Record(ctx, &wire.RecordChange{Upgrade: change}); err != nil {
		n.log.Debug("the cluster's upgrade has to wait", errs.Attr(err))
	}
}

// checkUpgrade checks an upgrade against this node's own view. The node leads range 1,
// which has record and desc.
func (n *Node) checkUpgrade(asked wire.Upgrade, record wire.Record, desc rangedesc.Descriptor) error {
	n.monitor.Learn(wire.Directory{Record: record}) // So that the view has every store that has joined.
	stores := n.monitor.Stores()
	own := cluster.Upgrade(record, stores, n.monitor.Hello().Machine, time.Now())
	return cluster.CheckUpgrade(asked, own, desc, stores)
}
