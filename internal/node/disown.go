package node

import (
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Lineages implements cluster.Host.
func (n *Node) Lineages() (lineages []wire.Lineage) {
	for _, s := range n.Stores {
		if s.Disowned() == nil {
			lineages = append(lineages, s.Lineage())
		}
	}
	return lineages
}

// Lineage implements cluster.Host.
func (n *Node) Lineage(id rangedesc.StoreID) (_ wire.Lineage, found bool) {
	s, err := n.store(id)
	if err != nil {
		return wire.Lineage{}, false
	}
	return s.Lineage(), true
}

// Disown implements cluster.Host. A node with no other store closes: it may be a
// twin, and must not be taken for the real node by peers that know no better.
func (n *Node) Disown(id rangedesc.StoreID, why error) {
	s, err := n.store(id)
	if err != nil || s.Disowned() != nil {
		return
	}
	s.Disown(why)
	if !n.isVetted() {
		return // Open closes it, once every peer has seen its greeting.
	}
	if err := n.disowned(); err != nil {
		n.Router.Fail(err)
		n.stop()
		go func() { _ = n.close() }() // Close waits for it, and returns its error.
	}
}

// stopRetired stops each of the node's stores once the cluster has retired it.
func (n *Node) stopRetired() {
	for n.ctx.Err() == nil {
		changed := n.monitor.Changed.Next()
		record := n.monitor.Record()
		for _, s := range n.Stores {
			if m, _ := record.Member(s.ID()); m.Retired {
				n.Disown(s.ID(), cluster.Retired(s.ID()))
			}
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
		}
	}
}

// disowned returns why, if every store has been disowned.
func (n *Node) disowned() error {
	if len(n.Lineages()) > 0 {
		return nil
	}
	return errs.Wrapf(n.Stores[0].Disowned(), "%q", n.Stores[0].Disk().Dir)
}

func (n *Node) isVetted() bool {
	select {
	case <-n.vetted:
		return true
	default:
		return false
	}
}
