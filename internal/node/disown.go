package node

import (
	"github.com/cockroachdb/errors"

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

// Disown implements cluster.Host. A node with no other store closes: it may be a
// twin, and must not be taken for the real node by peers that know no better.
func (n *Node) Disown(id rangedesc.StoreID, why error) {
	if s, err := n.store(id); err == nil {
		s.Disown(why)
	}
	select {
	case <-n.vetted:
	default:
		return // Open closes it, once every peer has seen its greeting.
	}
	if err := n.disowned(); err != nil {
		n.Router.Fail(err)
		n.stop()
		go func() { _ = n.close() }() // Close waits for it, and returns its error.
	}
}

// disowned returns why, if every store has been disowned.
func (n *Node) disowned() error {
	if len(n.Lineages()) > 0 {
		return nil
	}
	return errors.Wrapf(n.Stores[0].Disowned(), "%q", n.Stores[0].Disk().Dir)
}
