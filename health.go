package rangekit

import "context"

// Healthy returns nil while the node's stores make progress. It is for a liveness probe: it
// needs no peer, and never waits. It fails with [ErrUnavailable] if a store has failed or has
// stalled for five seconds, and with [ErrClosed] once the node has stopped. A store that did
// not open, or is stale or retired, does not count, since a restart would not mend it.
func (n *Node) Healthy() error { return n.node.Healthy() }

// Ready returns nil if the node is healthy and its replicas have caught up, so that another
// node may be stopped. Otherwise it fails with [ErrUnavailable], and says which ranges are
// behind and why. It fails with [ErrClosed] from the start of Close.
//
// It asks the ranges' leaders, and wakes no range. It gives a replica that is in doubt up to
// two seconds, or half of the time that ctx has left. A range that has lost its quorum on other
// nodes does not count, unless this node is cut off from most of the cluster.
func (n *Node) Ready(ctx context.Context) error { return n.node.Ready(ctx) }
