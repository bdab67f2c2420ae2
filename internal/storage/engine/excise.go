package engine

import (
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// Excise queues a disk.Excise, to be made once all that is written so far is durable.
// The caller holds the disk's ingest slot. The owner then runs done, unless the disk has failed.
func (c *Committer) Excise(bounds keys.Bounds, done func(error)) {
	c.Commit() // It may be what frees these keys.
	var err error
	c.AfterWrite(func() { done(err) })
	c.Ingest(func(empty disk.Batch) error {
		err = c.engine.disk.Excise(bounds)
		return empty.Close()
	})
}
