package rangetest

import (
	"context"
	"io"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/rangedesc"
)

// flushWithin is how long Corrupt waits for a disk that may have stalled.
const flushWithin = time.Second

var errFlipped = errors.New("a test flipped one of its bits")

// Corrupt flushes a store and flips one random bit in its tables of data, receipts and
// logs. It reports whether it did: not if the node is down, the disk has failed or
// stalled, or there is no such table.
//
// The store is made to look at that table at once, and again whenever its node starts, so
// no cache hides the damage. It halts the replicas whose keys the bit has cost: from none
// to all that it has, since a little data fits in one block. The store itself goes on.
//
// Repair replaces those replicas, unless the cluster is Manual or their ranges have lost
// their quorums. So take the store to be down until [Cluster.Damaged] is false, and the
// ranges have all their replicas again.
func (c *Cluster) Corrupt(store rangedesc.StoreID) bool {
	return c.corrupt(store, flip{choose: anyBitButVital})
}

func anyBitButVital(random *rand.Rand, t disk.Table, contents []byte) (bit int, ok bool) {
	return random.IntN(8 * len(contents)), !disk.Vital(t.Bounds)
}

// Damaged reports whether a store has damage that it has yet to get rid of, or a broken
// replica. If its node is down, it reports whether Corrupt has ever changed that node.
func (c *Cluster) Damaged(store rangedesc.StoreID) bool {
	s := c.store(store)
	if s == nil {
		return c.host(store).flipped.Load() != nil
	}
	return s.Disk().Damaged() || len(s.Info().Broken) > 0
}

// flip says which bit to flip.
type flip struct {
	// choose picks one of the bits in a table's file, or passes the table over.
	choose func(random *rand.Rand, t disk.Table, contents []byte) (bit int, ok bool)
	// unannounced leaves the store to meet the damage by itself.
	unannounced bool
}

func (c *Cluster) corrupt(id rangedesc.StoreID, f flip) (flipped bool) {
	h, s := c.host(id), c.store(id)
	if s == nil || !flush(s) {
		return false
	}
	c.mu.Lock()
	random := rand.New(rand.NewPCG(c.rand.Uint64(), 0))
	c.mu.Unlock()
	h.turn <- struct{}{} // So that no crash copies the files meanwhile.
	defer func() { <-h.turn }()
	if c.store(id) != s {
		return false
	}
	err := s.Use(func(e *engine.Engine) error {
		// A bit that flips once an ingest has passed its checks stops the store, which Corrupt promises not to do.
		slot := e.Disk().NewTables(disk.Flushed)
		defer func() { _ = slot.Discard() }() // It has no files.
		ctx, cancel := context.WithTimeout(context.Background(), flushWithin)
		defer cancel()
		if err := slot.AwaitSlot(ctx); err != nil {
			return err
		}
		path, err := f.apply(e.Disk(), h.files, random)
		if err == nil && !f.unannounced {
			h.rememberFlip(path)
			e.Disk().Suspect(path, errFlipped)
		}
		return err
	})
	return err == nil // The store may have stopped, or compacted the table away.
}

// flush reports whether all that s has written has reached its tables in time.
func flush(s *store.Store) bool {
	flushed := make(chan error, 1)
	go func() { flushed <- s.Use((*engine.Engine).FlushMemTable) }() // It ends with the stall, or with the store.
	select {
	case err := <-flushed:
		return err == nil
	case <-time.After(flushWithin):
		return false
	}
}

// apply offers the tables to f in random order, flips the first bit that it chooses, and
// returns the path of that file.
func (f flip) apply(d *disk.Disk, files vfs.FS, random *rand.Rand) (path string, err error) {
	tables, err := d.Tables()
	if err != nil {
		return "", err
	}
	for _, i := range random.Perm(len(tables)) {
		t := tables[i]
		contents, err := readFile(files, t.Path)
		if err != nil {
			return "", err
		}
		if bit, ok := f.choose(random, t, contents); ok {
			return t.Path, writeByte(files, t.Path, bit/8, contents[bit/8]^1<<(bit%8))
		}
	}
	return "", errors.New("there is no table to damage")
}

func readFile(files vfs.FS, path string) ([]byte, error) {
	file, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	contents, err := io.ReadAll(file)
	return contents, errs.Join(err, file.Close())
}

// writeByte durably changes one byte of a file.
func writeByte(files vfs.FS, path string, offset int, value byte) error {
	file, err := files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte{value}, int64(offset))
	return errs.Join(err, file.Sync(), file.Close())
}

// rememberFlip adds a file to those that announceFlips names. The caller holds h.turn.
func (h *host) rememberFlip(path string) {
	paths := []string{path}
	if earlier := h.flipped.Load(); earlier != nil {
		paths = append(paths, *earlier...)
	}
	h.flipped.Store(&paths)
}

// announceFlips has the stores of a node that has just opened look at the files that
// Corrupt has changed. Each store soon drops those that are not among its tables.
func (h *host) announceFlips(l *life) {
	paths := h.flipped.Load()
	if paths == nil {
		return
	}
	for _, s := range l.node.Stores {
		for _, path := range *paths {
			if l.files.PathDir(path) == s.Disk().Dir {
				s.Disk().Suspect(path, errFlipped)
			}
		}
	}
}
