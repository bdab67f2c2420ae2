package rangetest_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/recovery"
)

// kvCluster is a cluster of kv.Machine, whose methods fail the test.
type kvCluster struct {
	*rangetest.Cluster
	t *testing.T
}

func runKV(t *testing.T, o rangetest.Options, test func(*testing.T, kvCluster)) {
	t.Parallel()
	o.Machine = kv.Machine{}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) { test(t, kvCluster{c, t}) })
}

func (c kvCluster) must(err error) {
	if err != nil {
		c.t.Helper()
		c.t.Fatal(err)
	}
}

// set goes by a swap, which has an ID and so outlasts the loss of a leader.
func (c kvCluster) set(value string) {
	c.t.Helper()
	db := kv.New(c.Client())
	old, _, err := db.Get(c.t.Context(), []byte("k"))
	c.must(err)
	_, err = db.CompareAndSwap(c.t.Context(), []byte("k"), old, []byte(value))
	c.must(err)
}

func (c kvCluster) want(want string) {
	c.t.Helper()
	if got, _, err := kv.New(c.Client()).Get(c.t.Context(), []byte("k")); string(got) != want || err != nil {
		c.t.Errorf("read %q, %v, want %q", got, err, want)
	}
}

func (c kvCluster) store(id rangedesc.StoreID) rangekit.StoreInfo {
	c.t.Helper()
	stores, err := c.Client().Stores(c.t.Context())
	c.must(err)
	return stores[id-1]
}

func (c kvCluster) wantS2Refused() {
	c.t.Helper()
	if err := c.TryStart(2); !errors.Is(err, rangekit.ErrStaleStore) || !strings.Contains(err.Error(), "s2 is an old copy") {
		c.t.Fatalf("starting the old copy gave %v", err)
	}
}

func (c kvCluster) wantReplaced(id rangedesc.StoreID) {
	c.t.Helper()
	time.Sleep(10 * time.Second) // Far less than DeadAfter.
	ranges, err := c.Client().Ranges(c.t.Context(), rangedesc.Span{})
	c.must(err)
	_, still := ranges[0].Desc.OnStore(id)
	if s := c.store(id); still || s.Live || !s.Dead || !strings.Contains(s.Failure, "old copy") {
		c.t.Errorf("the range is %v, and the store %+v", ranges[0], s)
	}
}

func TestOldCopyIsRefusedAndReplaced(t *testing.T) {
	for name, copyOf := range map[string]func(kvCluster) rangetest.Copy{
		"copied as it ran": func(c kvCluster) rangetest.Copy { return c.CopyDisks(2) },
		"copied at rest": func(c kvCluster) rangetest.Copy {
			c.Stop(2)
			defer c.Start(2)
			return c.CopyDisks(2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runKV(t, rangetest.Options{Nodes: 4}, func(t *testing.T, c kvCluster) {
				c.must(c.Client().Drain(t.Context(), 4)) // So that balancing leaves the range where it is.
				c.set("old")
				old := copyOf(c)
				c.Stop(3)
				c.set("new")
				c.RestoreDisk(2, old) // At once, so that only its answer to the write has told of it.
				c.Crash(4)
				c.wantS2Refused()
				c.Start(3)
				c.Start(4)
				c.must(c.Client().Undrain(t.Context(), 4))
				c.wantReplaced(2)
				c.want("new")
				c.Wipe(2)
			})
		})
	}
}

// s3 missed the write, but has heard of the run in which s2 took it.
func TestOldCopyMakesNoQuorumWithAPeerThatMissedAWrite(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.set("old")
		c.Stop(2)
		old := c.CopyDisks(2)
		c.Start(2)
		time.Sleep(time.Second)
		c.Crash(3)
		c.set("new")
		c.Crash(1)
		c.RestoreDisk(2, old)
		c.Start(3)
		c.wantS2Refused()
		if value, _, err := kv.New(c.Client()).Get(t.Context(), []byte("k")); !errors.Is(err, rangekit.ErrUnavailable) {
			t.Errorf("with no quorum, a read gave %q, %v", value, err)
		}

		c.Crash(3)
		c.wantS2Refused() // With no peer there to tell it.
		c.Start(1)
		c.Start(3)
		c.want("new")
		c.Destroy(2)
	})
}

// s3 has heard nothing that the copy lacks, and answers first.
func TestOldCopyIsRefusedByAPeerThatAnswersLast(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.set("old")
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.Crash(3)
		c.set("new")
		c.RestoreDisk(2, old)
		c.Cut(1, 3)
		c.Start(3)
		c.DelayGreetings(1, 1500*time.Millisecond)
		c.wantS2Refused()
		c.Destroy(2)
	})
}

func TestOldCopyStopsWhenItMeetsAWitnessLater(t *testing.T) {
	var halts []rangekit.HaltEvent
	o := rangetest.Options{Manual: true}
	o.Events.Halt = func(e rangekit.HaltEvent) { halts = append(halts, e) }
	runKV(t, o, func(t *testing.T, c kvCluster) {
		old := c.CopyDisks(2)
		c.set("new")
		time.Sleep(time.Second)
		c.Partition(2)
		c.RestoreDisk(2, old)
		c.Start(2)
		c.Heal()
		time.Sleep(5 * time.Second)
		_, err := c.Node(2).Ranges(t.Context(), rangedesc.Span{})
		c.Stop(2)
		if !errors.Is(err, rangekit.ErrStaleStore) || !errors.Is(err, rangekit.ErrClosed) ||
			len(halts) != 1 || halts[0].Store != 2 || !errors.Is(halts[0].Err, rangekit.ErrStaleStore) {
			t.Errorf("its client gave %v, after the halts %v", err, halts)
		}
		c.want("new")
		c.Destroy(2)
	})
}

func TestOldCopyLeavesItsNodesOtherStoreRunning(t *testing.T) {
	runKV(t, rangetest.Options{StoresPerNode: 2, Voters: []rangedesc.StoreID{1, 3, 5}}, func(t *testing.T, c kvCluster) {
		old := c.CopyDisks(3)
		c.Stop(3)
		c.Start(3)
		c.set("new")
		for range 2 { // The second time, it knows by itself.
			c.RestoreDisk(3, old)
			c.Start(3)
			old = c.CopyDisks(3)
		}
		c.wantReplaced(3)
		if c.want("new"); !c.store(4).Live {
			t.Errorf("its neighbour is %+v", c.store(4))
		}
		c.Wipe(3)
		c.SkipCheck()
	})
}

func TestTwinIsRefusedAndTheOriginalGoesOn(t *testing.T) {
	for name, written := range map[string]bool{"idle since the copy": false, "written since the copy": true} {
		t.Run(name, func(t *testing.T) {
			runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
				c.set("old")
				time.Sleep(5 * time.Second)
				twin := c.CopyDisks(2)
				if written {
					c.set("new")
				}
				if err := c.StartTwin(twin); !errors.Is(err, rangekit.ErrStaleStore) || !strings.Contains(err.Error(), "twin") {
					t.Errorf("starting the twin gave %v", err)
				}
				if s := c.store(2); !s.Live || s.Dead || s.Addr != c.Node(2).Addr() {
					t.Errorf("the original is now %+v", s)
				}
				c.Stop(2) // No peer holds the twin's run against it.
				c.Start(2)
				c.Stop(3)
				c.set("last")
			})
		})
	}
}

func TestClusterThatIsRestoredTogetherStarts(t *testing.T) {
	runKV(t, rangetest.Options{}, func(_ *testing.T, c kvCluster) {
		c.set("old")
		copies := map[rangedesc.StoreID]rangetest.Copy{}
		for _, s := range c.Stores() {
			c.Stop(s)
			copies[s] = c.CopyDisks(s)
		}
		for _, s := range c.Stores() {
			c.Start(s)
		}
		c.set("new")
		for _, s := range c.Stores() {
			c.RestoreDisk(s, copies[s])
		}
		for _, s := range c.Stores() {
			c.Start(s)
		}
		c.want("old")
	})
}

func TestStoreThatRestartsOftenUnseenIsLetIn(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(_ *testing.T, c kvCluster) {
		c.set("v")
		c.Stop(3)
		for range 70 { // More than a lineage keeps.
			c.Stop(2)
			c.Start(2)
		}
		c.Start(3)
		c.Stop(1)
		c.want("v")
	})
}

func TestRecoveryTakesAnOldCopyAndSaysWhatItMayLack(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.must(c.Client().Split(t.Context(), []byte("b"))) // Range 1 is rewritten in any case.
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.set("new")
		time.Sleep(time.Second)
		c.RestoreDisk(2, old)
		c.wantS2Refused()
		c.Destroy(3)
		ranges := c.Recover().Ranges()
		if len(ranges) != 2 || slices.ContainsFunc(ranges, func(r recovery.Range) bool { return r.Loss != recovery.RecentWrites }) {
			t.Errorf("the plan has %+v", ranges)
		}
		c.want("new")
	})
}

func TestIdleNodesStopSavingWhatTheyHear(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.set("v")
		time.Sleep(time.Minute) // Past the first sweep of request IDs.
		c.CrashAtSync(1, 1)
		if time.Sleep(time.Minute); !c.Running(1) {
			t.Error("an idle store has synced")
		}
		c.Crash(1)
	})
}
