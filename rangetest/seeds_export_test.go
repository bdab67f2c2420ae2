package rangetest

import "github.com/rangekit/rangekit/rangedesc"

// TryStartJoining is TryStart with one address to join, and not those of all nodes.
// No other method may run meanwhile.
func (c *Cluster) TryStartJoining(store, seed rangedesc.StoreID) error {
	h := c.host(store)
	all := c.hosts
	defer func() { c.hosts = all }()
	c.hosts = []*host{c.host(seed)}
	return h.start(false)
}
