package rangetest

import (
	"math/rand/v2"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/rangedesc"
)

// CorruptQuietly is Corrupt for the first bit that choose picks, in any table. The store
// is left to meet the damage by itself.
func (c *Cluster) CorruptQuietly(id rangedesc.StoreID, choose func(*rand.Rand, disk.Table, []byte) (bit int, ok bool)) bool {
	return c.corrupt(id, flip{choose: choose, unannounced: true})
}
