// Package storagenode is an example: a replicated key-value store that has its own Pebble
// layout, and runs it on a raftgroup.Host. It is meant to be read and copied.
//
// [Disk] is the raftgroup.Storage, [Node] is what serves requests, and [Network] is a
// raftgroup.Transport and a scatter.Mover for nodes in one process, where a real one has RPCs.
package storagenode

import (
	"context"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Node is one store.
type Node struct {
	Host *raftgroup.Host
	disk *Disk
}

// Start opens the store in a directory, with the replicas that it has, and joins it to a network.
func Start(id rangedesc.StoreID, fs vfs.FS, dir string, network *Network) (*Node, error) {
	disk, err := OpenDisk(fs, dir)
	if err != nil {
		return nil, err
	}
	host, err := raftgroup.Open(raftgroup.HostConfig{Store: id, Storage: disk, Transport: network})
	if err != nil {
		return nil, errors.Join(err, disk.Close())
	}
	network.join(id, host)
	return &Node{Host: host, disk: disk}, nil
}

// Close stops the node, which must have no Get under way.
func (n *Node) Close() error {
	n.Host.Close()
	return n.disk.Close()
}

// Put sets a key of a range that this node leads, and returns the value that it had.
func (n *Node) Put(ctx context.Context, id rangedesc.RangeID, key, value []byte) ([]byte, error) {
	return n.Host.Propose(ctx, id, PutCommand(key, value))
}

// Get is a linearizable read of a range that this node leads. An absent key has an empty value.
func (n *Node) Get(ctx context.Context, id rangedesc.RangeID, key []byte) ([]byte, error) {
	var value []byte
	err := n.Host.Read(ctx, id, func() (err error) {
		value, err = n.disk.Get(id, key)
		return err
	})
	if err != nil {
		return nil, err
	}
	return value, nil
}

// LogLen returns how many entries of a range's log are on the node's disk.
func (n *Node) LogLen(id rangedesc.RangeID) (int, error) { return n.disk.LogLen(id) }
