package rangetest

import (
	"time"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// DialRouter returns a router that no partition cuts off. The caller closes it.
func (c *Cluster) DialRouter() *route.Router {
	router, err := route.Dial(c.t.Context(), c.net.Host("observer"), c.addrs(), "")
	c.must("dialling", err)
	return router
}

// NodeRouter returns the router of the node that has a store, which may make the
// calls that are refused to clients.
func (c *Cluster) NodeRouter(id rangedesc.StoreID) *route.Router {
	return c.host(id).life.Load().node.Router
}

// InnerStore returns a store, or nil if its node is not running.
func (c *Cluster) InnerStore(id rangedesc.StoreID) *store.Store { return c.store(id) }

// DropWhole is DropMessages with each message as it is on the wire.
func (c *Cluster) DropWhole(match func(Message, *raftgroup.Message) bool) *Gate {
	return c.dropMessages(match)
}

// FilterFrames shows see every frame, until the gate is released.
func (c *Cluster) FilterFrames(see func(*memnet.Frame)) *Gate {
	return c.filter(func(_ *Gate, f *memnet.Frame) { see(f) })
}

// DelayGreetings holds back, for so long, the greetings with which a node answers.
func (c *Cluster) DelayGreetings(from rangedesc.StoreID, delay time.Duration) {
	name := c.host(from).name
	g := c.filter(func(g *Gate, f *memnet.Frame) {
		if f.From == name && f.Reply && f.Seq == 0 {
			f.Hold = g.released
		}
	})
	time.AfterFunc(delay, g.Release)
}

// SlowLookups makes each new connection wait so long for its name to be looked up.
func (c *Cluster) SlowLookups(delay time.Duration) { c.net.SetLookupDelay(delay) }

// SeverLane makes one node's connections of a lane to another die in silence.
func (c *Cluster) SeverLane(from, to rangedesc.StoreID, lane transport.Lane) {
	c.net.Sever(c.host(from).name, c.host(to).name, func(l transport.Lane) bool { return l == lane })
}

// SeverEntries does that to the connection that has one node's entries for another, and
// leaves its heartbeats alone. It is the later of the two of its lane.
func (c *Cluster) SeverEntries(from, to rangedesc.StoreID) {
	first := true
	c.net.Sever(c.host(from).name, c.host(to).name, func(l transport.Lane) (second bool) {
		second = l == transport.RaftLane && !first
		first = first && l != transport.RaftLane
		return second
	})
}
