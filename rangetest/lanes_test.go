package rangetest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// A store's journal and its Pebble are synced apart. Here Pebble lags far behind,
// and the power goes as soon as the last write is acknowledged.
func TestAcknowledgedWritesOutlastALaggingPebble(t *testing.T) {
	const lag = 900 * time.Millisecond
	for name, story := range map[string]struct {
		writes int
		before func(*testing.T, *rangetest.Cluster) error
	}{
		"the journal goes round": {writes: 100},
		"to a new range": {writes: 1, before: func(t *testing.T, c *rangetest.Cluster) error {
			return c.Client().Split(t.Context(), []byte("g"))
		}},
	} {
		for seed := range uint64(6) {
			t.Run(fmt.Sprint(name, "/seed=", seed), func(t *testing.T) {
				t.Parallel()
				rangetest.Run(t, rangetest.Options{Machine: ledger{}, Manual: true, Nodes: 1, Seed: seed}, func(t *testing.T, c *rangetest.Cluster) {
					g := &guest{Cluster: c, t: t}
					if c.SkewSyncs(0, lag); story.before != nil {
						g.must(story.before(t, c))
					}
					write := rangekit.Request{Span: rangedesc.Point([]byte("k")), Payload: []byte("x")}
					for range story.writes {
						_, err := c.Client().Write(t.Context(), write)
						g.must(err)
					}
					c.Crash(1)
					c.SkewSyncs(0, 0)
					c.Start(1)
					got, err := c.Client().Read(t.Context(), write)
					if g.must(err); strings.Count(string(got), "x") != story.writes {
						t.Errorf("%d of %d writes are left", strings.Count(string(got), "x"), story.writes)
					}
				})
			})
		}
	}
}

func TestStalledFlushesLeaveTheWorkersFree(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 1, Large: true}, func(t *testing.T, g *guest) {
		const ranges = 17 // More than a store has workers.
		key := func(i int) string { return fmt.Sprintf("k%02d", i) }
		for i := range ranges + 1 {
			g.must(g.client.Split(t.Context(), []byte(key(i))))
		}
		time.Sleep(time.Second)
		g.SkewSyncs(0, 4*time.Second) // An ingest first syncs Pebble.
		defer g.SkewSyncs(0, 0)
		for i := range ranges {
			g.set(key(i), strings.Repeat("v", 1<<10))
		}
		time.Sleep(time.Second)
		began := time.Now()
		if g.set(key(ranges), "v"); time.Since(began) > 10*time.Millisecond {
			t.Errorf("a write waited %v for other ranges' flushes", time.Since(began))
		}
	})
}

// Entries that replace others go to Pebble, so their acknowledgement must wait for it.
func TestReplacedEntriesAreSyncedBeforeTheyCount(t *testing.T) {
	for seed := range uint64(6) {
		rangetest.Run(t, rangetest.Options{Machine: ledger{}, Manual: true, Seed: seed}, func(t *testing.T, c *rangetest.Cluster) {
			g := &guest{Cluster: c, t: t}
			write := func(text string) rangekit.Request {
				return rangekit.Request{Span: rangedesc.Point([]byte("k")), Payload: []byte(text)}
			}
			c.Partition(1)
			_, err := c.Node(1).Write(g.within(100*time.Millisecond), write("lost"))
			g.wantError(err, rangekit.ErrAmbiguous, "")
			time.Sleep(5 * time.Second)
			g.must(c.Node(2).TransferLeader(t.Context(), []byte("k"), 2))

			c.Crash(3)
			c.SkewSyncs(0, 900*time.Millisecond)
			c.Heal()
			_, err = c.Node(2).Write(t.Context(), write("kept"))
			g.must(err)
			c.Crash(1)
			c.Crash(2)
			c.SkewSyncs(0, 0)
			c.Start(1)
			c.Start(3)
			if got, err := c.Node(3).Read(t.Context(), write("")); string(got) != "kept" {
				t.Errorf("seed %d: got %q, %v", seed, got, err)
			}
		})
	}
}
