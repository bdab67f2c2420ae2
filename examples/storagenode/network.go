package storagenode

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/scatter"
)

// Network joins nodes in one process. Each call that it makes of a Host stands for an RPC.
// The zero value has no nodes.
type Network struct {
	mu    sync.Mutex
	hosts map[rangedesc.StoreID]*raftgroup.Host // The latest of each store that has started.
}

func (n *Network) join(id rangedesc.StoreID, host *raftgroup.Host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hosts == nil {
		n.hosts = map[rangedesc.StoreID]*raftgroup.Host{}
	}
	n.hosts[id] = host
}

func (n *Network) dial(id rangedesc.StoreID) (*raftgroup.Host, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if host := n.hosts[id]; host != nil {
		return host, nil
	}
	return nil, errors.Newf("%w: %v cannot be reached", replica.ErrNotLeader, id)
}

// Store implements raftgroup.Transport. A real network would count heartbeats to say who is live.
func (n *Network) Store(id rangedesc.StoreID) (replica.Store, bool) {
	_, err := n.dial(id)
	return replica.Store{Node: rangedesc.NodeID(id), Live: err == nil}, err == nil
}

// Send implements raftgroup.Transport.
func (n *Network) Send(_ context.Context, to rangedesc.StoreID, messages [][]byte) {
	host, err := n.dial(to)
	if err != nil {
		return
	}
	for _, message := range messages {
		_ = host.Receive(message) // Raft makes up for what is lost.
	}
}

// SendSnapshot implements raftgroup.Transport.
func (n *Network) SendSnapshot(ctx context.Context, to rangedesc.StoreID, stream io.Reader) error {
	host, err := n.dial(to)
	if err != nil {
		return err
	}
	return host.ReceiveSnapshot(ctx, stream)
}

// Lookup implements scatter.Mover, by asking each store.
func (n *Network) Lookup(ctx context.Context, key []byte) (scatter.Range, error) {
	n.mu.Lock()
	hosts := slices.Collect(maps.Values(n.hosts))
	n.mu.Unlock()
	for _, host := range hosts {
		if r, err := host.Lookup(ctx, key); err == nil {
			return r, nil
		}
	}
	return scatter.Range{}, replica.ErrNotLeader
}

// Move implements scatter.Mover.
func (n *Network) Move(ctx context.Context, from scatter.Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error) {
	host, err := n.dial(from.Leader)
	if err != nil {
		return rangedesc.Descriptor{}, err
	}
	return host.Move(ctx, from, to, o)
}
