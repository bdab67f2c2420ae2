package rangetest

import (
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/rangedesc"
)

// Copy is a node's disks at one instant, as a snapshot of its volumes would have them.
type Copy struct{ files *vfs.MemFS }

// CopyDisks copies the disks of a node, which may be running.
func (c *Cluster) CopyDisks(store rangedesc.StoreID) Copy {
	h := c.host(store)
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	h.bury()
	return Copy{clone(h.files)}
}

func clone(files *vfs.MemFS) *vfs.MemFS {
	return files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))})
}

// RestoreDisk crashes a store's node, and puts that store's directory back from a
// copy. If peers have heard of its later self, it will take no more part, and a node
// with no other store will not start.
func (c *Cluster) RestoreDisk(store rangedesc.StoreID, from Copy) {
	c.t.Helper()
	h := c.host(store)
	h.crash()
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	name := dir(slices.Index(h.stores, store))
	c.must("emptying a disk", h.files.RemoveAll(name))
	_, err := vfs.Clone(from.files, h.files, name, name, vfs.CloneSync)
	c.must("restoring a disk", err)
	c.must("restoring a disk", disk.SyncDirs(h.files, ""))
}

// StartTwin opens a second node on a copy, at an address of its own, and closes it
// again. It returns the error of Open.
func (c *Cluster) StartTwin(of Copy) error {
	twin := newHost(c, "twin", "")
	twin.files = clone(of.files)
	defer twin.crash()
	return twin.start(false)
}
