package rangetest_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangetest"
)

// twoDisks has n1 lead the left range from s1, and hold the right range on s2 alone.
func twoDisks(t *testing.T, test func(*testing.T, *guest)) {
	runGuest(t, rangetest.Options{StoresPerNode: 2}, func(t *testing.T, g *guest) {
		g.split("m")
		g.must(g.relocate("m", 2))
		g.set("a", "before")
		time.Sleep(5 * time.Second) // Both ranges are asleep.
		test(t, g)
	})
}

// wantOnlyFailure checks that s1 alone is out, with this in its Failure, and that both ranges serve.
func (g *guest) wantOnlyFailure(text string) {
	g.t.Helper()
	g.set("a", "after")
	g.want("a", "after")
	g.set("z", "after")
	g.want("z", "after")
	time.Sleep(2 * time.Second)
	stores, err := g.client.Stores(g.t.Context())
	g.must(err)
	for _, s := range stores {
		if s.Live == (s.ID == 1) || strings.Contains(s.Failure, text) != (s.ID == 1) {
			g.t.Errorf("got %+v", s)
		}
	}
}

func TestFailedDiskStopsOnlyItsStore(t *testing.T) {
	twoDisks(t, func(_ *testing.T, g *guest) {
		g.FailWrites(1)
		g.wantOnlyFailure("injected disk error")
		g.wantHalts(rangekit.HaltEvent{Store: 1, Err: errors.New("injected disk error")})
		g.Stop(1)
		g.Start(1)
		g.want("z", "after")
	})
}

func TestFailedDiskAcknowledgesNothing(t *testing.T) {
	twoDisks(t, func(_ *testing.T, g *guest) {
		g.set("z", "before")
		g.FailWrites(2)
		_, err := g.client.Write(g.within(5*time.Second), g.setting("z", "never stored"))
		g.wantError(err, rangekit.ErrAmbiguous, "")
		g.wantHalts(rangekit.HaltEvent{Store: 2, Err: errors.New("injected disk error")})
		g.bounce(2)
		g.want("z", "before")
	})
}

func TestStalledDiskStopsOnlyItsStore(t *testing.T) {
	twoDisks(t, func(t *testing.T, g *guest) {
		stall := g.StallDisk(1)
		var caught sync.WaitGroup
		caught.Go(func() { g.set("b", "in the log") })
		time.Sleep(time.Second)
		caught.Go(func() { g.set("c", "queued") })
		caught.Go(func() { g.want("a", "before") })
		caught.Wait()
		g.wantOnlyFailure("stalled")
		stall.Release()
		time.Sleep(3 * time.Second) // It comes back with no restart.
		g.must(g.client.TransferLeader(t.Context(), nil, 1))
		g.want("a", "after")
	})
}

// With work in many ranges, the store's loop itself comes to wait for the disk.
func TestStalledDiskLetsGoOfRequestsToManyRanges(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		keys := strings.Split("zyxwvutsrqponmlkjihgfedcba", "")
		for _, key := range keys {
			g.split(key)
			g.set(key, "before")
		}
		g.StallDisk(1)
		var caught sync.WaitGroup
		for _, key := range keys {
			caught.Go(func() { g.set(key, "after") })
			time.Sleep(time.Millisecond)
		}
		caught.Wait()
	})
}

// A process that is suspended in a sync sees that sync end as its watchdog fires.
func TestStallThatEndsAsItIsNoticedIsOver(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 1}, func(_ *testing.T, g *guest) {
		for range 100 {
			stall := g.StallDisk(1)
			go func() {
				<-stall.Reached()
				time.Sleep(5 * time.Second)
				stall.Release()
			}()
			g.set("k", "v")
		}
	})
}

func TestCloseGivesUpOnAStalledDisk(t *testing.T) {
	for name, busy := range map[string]bool{"in a sync": true, "idle until it closes": false} {
		t.Run(name, func(t *testing.T) {
			twoDisks(t, func(t *testing.T, g *guest) {
				stall := g.StallDisk(1)
				if busy {
					g.set("a", "meets the stall")
					time.Sleep(10 * time.Second)
				}
				closed := make(chan error, 1)
				go func() { closed <- g.Node(1).Close() }()
				select {
				case err := <-closed:
					g.wantError(err, nil, "may have stalled")
				case <-time.After(time.Minute):
					t.Error("Close has not returned after a minute")
				}
				g.set("a", "after")
				stall.Release()
				time.Sleep(time.Second) // It finishes closing.
				g.bounce(1)
			})
		})
	}
}

func TestFullDiskRefusesSnapshotsAndTakesWrites(t *testing.T) {
	for name, large := range map[string]bool{"small": false, "streamed": true} {
		t.Run(name, func(t *testing.T) {
			runGuest(t, rangetest.Options{Large: large}, func(t *testing.T, g *guest) {
				g.split("m")
				g.must(g.relocate("a", 1, 2))
				g.must(g.relocate("m", 3))
				g.set("a", "1")
				g.SetFreeSpace(3, 1<<20)
				g.wantError(g.relocate("a", 1, 2, 3), rangekit.ErrSnapshotFailed, "disk is full")
				if left := g.ranges()[0]; len(left.Desc.Replicas) != 2 {
					t.Errorf("it left %v", left)
				}
				g.set("z", "on the full disk")
				g.want("z", "on the full disk")
				g.must(g.relocate("m", 1)) // Replicas can leave it.
				g.SetFreeSpace(3, 1<<39)
				g.must(g.relocate("a", 1, 2, 3))
			})
		})
	}
}
