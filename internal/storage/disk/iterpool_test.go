package disk

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

func TestPooledIterSeesEveryWriteThatHasReturned(t *testing.T) {
	d, err := open(vfs.NewMem())
	check(t, err)
	defer func() { check(t, d.Close()) }() // It fails if an iterator is open.
	batch := func(key []byte, sync bool) error {
		b := d.Batch()
		b.Put(key, nil)
		return d.Write(b, sync)
	}
	for name, write := range map[string]func(key []byte) error{
		"plain":  func(key []byte) error { return batch(key, false) },
		"synced": func(key []byte) error { return batch(key, true) },
		"ingested": func(key []byte) error {
			tables := d.NewTables(Flushed)
			if err := errors.Join(tables.Next(), tables.Set(key, nil), tables.Finish()); err != nil {
				return err
			}
			return d.ingest(t.Context(), tables.paths, keys.Bounds{}) // Without the sync that goes first.
		},
	} {
		for i := range byte(10) { // A pool need not give back what it was given.
			key := append([]byte(name), i)
			sees := func() bool {
				l, err := d.AcquireIter()
				check(t, err)
				defer l.Release()
				return l.SeekPrefixGE(key)
			}
			before := sees()
			if check(t, write(key)); before || !sees() {
				t.Fatalf("a %s write: seen before it %v, and after it %v", name, before, sees())
			}
		}
	}
}

func TestPooledItersExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, err := open(vfs.NewMem())
		check(t, err)
		defer func() { check(t, d.Close()) }()
		check(t, put(d, "k"))
		long, err1 := d.AcquireIter()
		short, err2 := d.AcquireIter()
		check(t, errors.Join(err1, err2))
		short.Release()
		time.Sleep(expireAfter)
		if synctest.Wait(); short.Iterator != nil {
			t.Error("a spare iterator is still open")
		}
		if !long.SeekPrefixGE([]byte("k")) {
			t.Error("an iterator was taken from its user")
		}
		if long.Release(); long.Iterator != nil {
			t.Error("an iterator that has expired is open after its release")
		}
	})
}

func TestPooledIterThatMetAnErrorIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		d, err := open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileReadAt && broken.Load() {
				return errorfs.ErrInjected
			}
			return nil
		})))
		check(t, err)
		defer func() { check(t, d.Close()) }()
		check(t, errors.Join(put(d, "k"), d.db.Flush()))
		synctest.Wait() // Pebble has read the new table's statistics.
		broken.Store(true)
		l, err := d.AcquireIter()
		check(t, err)
		if l.SeekPrefixGE([]byte("k")); !errors.Is(l.Error(), errorfs.ErrInjected) {
			t.Errorf("the read gave %v", l.Error())
		}
		if l.Release(); l.Iterator != nil {
			t.Error("it is kept for another reader")
		}
	})
}
