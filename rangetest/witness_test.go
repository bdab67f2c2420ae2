package rangetest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestTwinThatWasRefusedMayRunOnceTheOriginalHasGone(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(_ *testing.T, c kvCluster) {
		c.set("v")
		c.InnerStore(2).Disown(errors.Join(base.ErrTwin, base.ErrStaleStore))
		c.Stop(2)
		c.Start(2)
	})
}

// A lone voter needs no peer to serve.
func TestOldCopyServesNothingWhileItWaitsForAPeersWord(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.SkipCheck()
		c.must(c.Client().Split(t.Context(), []byte("b")))
		c.must(c.Client().Relocate(t.Context(), []byte("k"), rangedesc.Placement{Voters: []rangedesc.StoreID{2}}))
		c.set("old")
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.Crash(3)
		c.set("new")
		time.Sleep(time.Second)
		c.RestoreDisk(2, old)
		slow := make(chan struct{})
		time.AfterFunc(1900*time.Millisecond, func() { close(slow) })
		c.FilterFrames(func(f *memnet.Frame) { // Whichever of the two dials.
			if f.From == "host1" && f.To == "host2" && f.Seq == 0 {
				f.Hold = slow
			}
		})
		started := make(chan error)
		go func() { started <- c.TryStart(2) }()
		time.Sleep(100 * time.Millisecond) // Until it listens.
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if value, _, err := kv.New(c.Client()).Get(ctx, []byte("k")); err == nil {
			t.Errorf("read %q", value)
		}
		if err := <-started; !errors.Is(err, rangekit.ErrStaleStore) {
			t.Errorf("starting it gave %v", err)
		}
	})
}

func TestPowerCutDuringASlowSyncMakesNoOldCopy(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(_ *testing.T, c kvCluster) {
		for i := range 8 { // A cut may keep what was not synced.
			time.Sleep(time.Second)
			c.SlowJournal(2, 900*time.Millisecond)
			c.set(string(rune('a' + i)))
			time.Sleep(500 * time.Millisecond) // For a heartbeat.
			c.Crash(2)
			c.SlowJournal(2, 0)
			c.Start(2)
		}
	})
}

func TestSyncsOfAnEarlierRunDoNotHideAnOldCopy(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		for _, other := range []rangedesc.StoreID{1, 3, 1, 3, 1, 3} { // Each snapshot waits for a sync of Pebble.
			c.must(c.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{other}}))
			c.must(c.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}}))
		}
		c.Stop(2)
		c.Start(2)
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.set("new")
		time.Sleep(time.Second)
		c.RestoreDisk(2, old)
		c.wantS2Refused()
		c.Destroy(2)
	})
}
