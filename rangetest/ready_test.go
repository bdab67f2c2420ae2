package rangetest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func (g *guest) ready(store rangedesc.StoreID) error { return g.Node(store).Ready(g.t.Context()) }

func (g *guest) wantReady(stores ...rangedesc.StoreID) {
	g.t.Helper()
	for _, s := range stores {
		if err := g.ready(s); err != nil {
			g.t.Errorf("%v: %v", s, err)
		}
	}
}

func (g *guest) wantUnready(store rangedesc.StoreID, why string) {
	g.t.Helper()
	g.wantError(g.ready(store), rangekit.ErrUnavailable, why)
}

func (g *guest) awaitReady(store rangedesc.StoreID) {
	g.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := g.ready(store); err != nil; err = g.ready(store) {
		if time.Now().After(deadline) {
			g.t.Fatalf("%v: %v", store, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// keepProbing fails the test if any of the stores' nodes is unready before stop is called.
func (g *guest) keepProbing(stores ...rangedesc.StoreID) (stop func()) {
	g.t.Helper()
	g.wantReady(stores...)
	return g.repeat(len(stores), 70*time.Millisecond, func(i int) { g.wantReady(stores[i]) })
}

// repeat has n goroutines each call work, with a pause after each call, until stop is called.
func (g *guest) repeat(n int, pause time.Duration, work func(i int)) (stop func()) {
	ctx, cancel := context.WithCancel(g.t.Context())
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			for ctx.Err() == nil && !g.t.Failed() {
				work(i)
				time.Sleep(pause)
			}
		})
	}
	return func() {
		cancel()
		all.Wait()
	}
}

func TestReadyNodesLeaveTheirRangesAsleep(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 4}, func(t *testing.T, g *guest) {
		g.split("m")
		g.set("a", "1")
		time.Sleep(3 * time.Second)
		sent := g.DropMessages(func(rangetest.Message) bool { return true })
		began := time.Now()
		g.wantReady(1, 2, 3, 4) // The last is empty.
		if took := time.Since(began); took > 10*time.Millisecond {
			t.Errorf("the probes took %v", took)
		}
		time.Sleep(time.Second)
		select {
		case <-sent.Reached():
			t.Error("a probe woke a range")
		default:
		}
		sent.Release()

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		g.wantError(g.Node(1).Ready(cancelled), context.Canceled, "")
		g.Stop(4)
		g.wantError(g.ready(4), rangekit.ErrClosed, "")
		g.wantError(g.Node(4).Healthy(), rangekit.ErrClosed, "")
	})
}

func TestNodeIsNotReadyUntilItHasItsSnapshots(t *testing.T) {
	runGuest(t, rangetest.Options{Large: true}, func(t *testing.T, g *guest) {
		g.Stop(3)
		g.split("m") // s3 will have no trace of the new range.
		for i := range 20 {
			g.set(fmt.Sprint("x", i), strings.Repeat("v", 1<<10))
			g.set("a", "1")
		}
		time.Sleep(5 * time.Second)
		held := g.HoldSnapshots(3)
		g.Start(3)
		g.wantUnready(3, "the replica on s3")
		time.Sleep(5 * time.Second)
		g.wantUnready(3, fmt.Sprintf("%v: the replica on s3 needs a snapshot", g.ranges()[1].Desc.RangeID))
		g.must(g.Node(3).Healthy())
		g.wantReady(1, 2)
		held.Release()
		g.awaitReady(3)
		if got := g.snapshots.Load(); got < 2 {
			t.Errorf("it is ready after %d snapshots, and needs 2", got)
		}
	})
}

func TestRestartedNodeIsReadyOnlyOnceItHasApplied(t *testing.T) {
	for name, c := range map[string]struct {
		before, after int           // How many writes come before the crash, and after it.
		rest          time.Duration // After the writes, for the leader to hear how far s3 has applied.
		away          time.Duration
	}{
		"what it missed":         {after: 10, away: 10 * time.Second},
		"what it missed, unseen": {after: 10},
		"what it had not synced": {before: 10, rest: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
				g.wantReady(3)
				time.Sleep(time.Second)
				g.SkewSyncs(0, 4*time.Second) // So the crash loses what Pebble was given.
				var applies atomic.Int32
				count := func(rw rangekit.ReadWriter) ([]byte, error) {
					applies.Add(1)
					return nil, rw.Set([]byte("k"), []byte("v"))
				}
				for i := range c.before + c.after {
					if i == c.before {
						g.Crash(3)
					}
					g.must(g.write(g.point("k"), count))
					time.Sleep(5 * time.Millisecond)
				}
				time.Sleep(c.rest)
				g.Crash(3)
				g.SkewSyncs(0, 0)
				time.Sleep(c.away)
				g.SlowMachine(3, 500*time.Millisecond)
				atStart := applies.Load()
				g.Start(3)
				g.awaitReady(3)
				whenReady := applies.Load()
				time.Sleep(10 * time.Second)
				if late := applies.Load() - whenReady; late > 0 || whenReady == atStart {
					t.Errorf("it applied %d commands before it was ready, and %d after", whenReady-atStart, late)
				}
			})
		})
	}
}

func TestStuckOrSlowMachineIsNotReady(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		defer g.keepProbing(1, 2)()
		stall := g.StallApply(3, rangedesc.Span{})
		g.set("k", "1")
		time.Sleep(4 * time.Second)
		g.wantUnready(3, "r1: the replica on s3 is stuck")
		g.must(g.Node(3).Healthy())
		stall.Release()
		g.awaitReady(3)

		g.SlowMachine(3, time.Second)
		for range 20 {
			g.set("k", "2")
		}
		time.Sleep(3 * time.Second)
		g.wantUnready(3, "s behind")
		g.awaitReady(3)
	})
}

func TestNodeThatIsCutOffIsNotReady(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 5}, func(_ *testing.T, g *guest) {
		g.set("k", "1")
		time.Sleep(time.Second)
		g.wantReady(1, 4)
		defer g.keepProbing(2, 3, 5)()
		g.Partition(1) // It leads.
		g.Partition(4)
		time.Sleep(3 * time.Second)
		g.wantUnready(1, "r1: the replica on s1 is cut off from a quorum")
		g.wantUnready(4, "reaches no other")
		g.must(g.Node(1).Healthy())
		g.set("k", "2")
		g.Heal()
		g.awaitReady(1)
		g.awaitReady(4)
	})
}

func TestDeathOfALeaderLeavesTheRestReady(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		defer g.keepProbing(2, 3)()
		g.Crash(1)
		g.must(g.Node(2).Ready(g.within(time.Second))) // The dead node still counts as live.
		g.set("k", "1")
		time.Sleep(5 * time.Second)
	})
}

func TestLostRangeLeavesItsSurvivorReady(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 5}, func(_ *testing.T, g *guest) {
		g.split("m")
		g.must(g.relocate("m", 4, 5, 3))
		stop := g.keepProbing(1, 2, 3)
		g.Crash(4)
		g.Crash(5)
		time.Sleep(10 * time.Second)
		stop()
		g.bounce(3)
		g.awaitReady(3)
	})
}

func TestHungDiskIsUnhealthyUntilItAnswers(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		defer g.keepProbing(2, 3)()
		stall := g.StallDisk(1)
		g.set("k", "1")
		time.Sleep(6 * time.Second)
		g.wantError(g.Node(1).Healthy(), rangekit.ErrUnavailable, "s1 is unavailable: it has stalled")
		g.wantUnready(1, "it has stalled")
		stall.Release()
		g.awaitReady(1)
		g.must(g.Node(1).Healthy())

		g.FailWrites(1)
		g.set("k", "2")
		time.Sleep(time.Second)
		g.wantError(g.Node(1).Healthy(), rangekit.ErrUnavailable, "injected disk error")
		g.wantHalts(rangekit.HaltEvent{Store: 1, Err: errors.New("injected disk error")})
	})
}

func TestClosingNodeIsHealthyButNotReady(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		g.wantReady(1)
		dropped := g.DropMessages(func(rangetest.Message) bool { return true }) // The hand-over takes its time.
		var closing sync.WaitGroup
		closing.Go(func() { g.Stop(1) })
		<-dropped.Reached()
		g.wantError(g.ready(1), rangekit.ErrClosed, "closing")
		g.must(g.Node(1).Healthy())
		dropped.Release()
		closing.Wait()
	})
}

func TestReadinessHoldsThroughWritesAndOperations(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 4, Large: true}, func(t *testing.T, g *guest) {
		for _, s := range g.Stores() {
			g.SlowDisk(s, time.Duration(s)*4*time.Millisecond)
		}
		defer g.keepProbing(1, 2, 3, 4)()
		defer g.repeat(3, 40*time.Millisecond, func(i int) { g.set(fmt.Sprint("k", 3*i), "v") })()
		for i := range 8 {
			key := fmt.Sprint("k", i)
			store := func(n int) rangedesc.StoreID { return rangedesc.StoreID((i+n)%4 + 1) }
			g.split(key)
			g.must(g.relocate(key, store(1), store(2), store(3)))
			g.must(g.client.TransferLeader(t.Context(), []byte(key), store(2)))
			if i%3 == 2 {
				g.must(g.client.Merge(t.Context(), []byte("k0")))
			}
			time.Sleep(300 * time.Millisecond)
		}
	})
}

func TestRangeThatHaltsEverywhereLeavesItsNodesReady(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		g.split("m")
		var mended atomic.Bool
		poison := guestRequest(g, g.point("x"), func(rangekit.ReadWriter) ([]byte, error) {
			if !mended.Load() {
				return nil, rangekit.ErrHalt
			}
			return nil, nil
		})
		_, err := g.client.Write(g.within(10*time.Second), poison)
		g.wantError(err, rangekit.ErrAmbiguous, "")
		g.wantReady(1, 2, 3)

		// The mended machine is rolled out, and each restart waits for the one before.
		mended.Store(true)
		g.bounce(1)
		g.awaitReady(1)
		g.wantUnready(2, "the replica on s2 has halted") // With s1, it would now make a quorum.
		for _, s := range []rangedesc.StoreID{2, 3} {
			g.bounce(s)
			g.awaitReady(s)
		}
		id := g.ranges()[1].Desc.RangeID
		halt := func(s rangedesc.StoreID) rangekit.HaltEvent {
			return rangekit.HaltEvent{Store: s, Range: id, Err: rangekit.ErrHalt}
		}
		g.wantHalts(halt(1), halt(2), halt(3))
	})
}

func TestRestartedNodeIsNotReadyWithoutALeader(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		dropped := g.DropMessages(func(rangetest.Message) bool { return true })
		g.bounce(1, 2, 3)
		g.wantUnready(2, "r1: the replica on s2 has yet to hear from a leader")
		dropped.Release()
		g.awaitReady(2)
	})
}

func TestNodeWithManyRangesNamesAFewAndThenIsReady(t *testing.T) {
	runGuest(t, rangetest.Options{StoresPerNode: 2}, func(t *testing.T, g *guest) {
		var keys [][]byte
		for i := range 49 {
			keys = append(keys, fmt.Appendf(nil, "k%02d", i))
		}
		g.must(g.client.Split(t.Context(), keys...))
		stop := g.keepProbing(1, 3, 5)
		g.must(g.relocate("k00", 2, 4, 6)) // Between the stores of each node.
		stop()
		g.Partition(5)
		time.Sleep(3 * time.Second)
		g.wantUnready(5, "; and 40 more")
		g.Heal()
		g.awaitReady(5)
	})
}
