package rangetest

import (
	"github.com/rangekit/rangekit/internal/memnet"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/internal/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// InnerNode returns the node that has a store, as it was last started.
func (c *Cluster) InnerNode(id rangedesc.StoreID) *node.Node { return c.host(id).life.Load().node }

// InnerStore returns a store, or nil if its node is not running.
func (c *Cluster) InnerStore(id rangedesc.StoreID) *store.Store { return c.store(id) }

// DropWhole is DropMessages with each message as it is on the wire.
func (c *Cluster) DropWhole(match func(Message, *wire.RaftMessage) bool) *Gate {
	return c.dropMessages(match)
}

// FilterFrames shows see every frame, until the gate is released.
func (c *Cluster) FilterFrames(see func(*memnet.Frame)) *Gate {
	return c.filter(func(_ *Gate, f *memnet.Frame) { see(f) })
}
