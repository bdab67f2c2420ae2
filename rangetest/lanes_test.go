package rangetest_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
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

// A small snapshot is one write to Pebble. Its sender hears of it only after a sync,
// but another leader's entries can follow it at once.
func TestEntriesAfterASnapshotWaitForItsSync(t *testing.T) {
	story := func(t *testing.T, g *guest) {
		g.Partition(3)
		time.Sleep(3 * time.Second)
		for range 8 {
			_, err := g.client.Write(t.Context(), g.padded(1<<20))
			g.must(err)
			time.Sleep(time.Second)
		}
		g.Heal()
		g.SkewSyncs(0, 4*time.Second)
		for patience := g.within(time.Minute); g.InnerStore(3).Find(nil).Bytes() == 0; {
			g.must(patience.Err())
			time.Sleep(10 * time.Millisecond)
		}
		g.must(g.Node(2).TransferLeader(t.Context(), []byte("k"), 2))
		g.Crash(1)
		_, err := g.Node(2).Write(t.Context(), g.setting("k", "kept"))
		g.must(err)
		g.Crash(2)
		g.Crash(3)
		g.SkewSyncs(0, 0)
		g.Start(1)
		g.Start(3)
		g.want("k", "kept")
	}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { runGuest(t, rangetest.Options{Seed: seed}, story) })
	}
}

// answers is a stream that drops what it is sent.
type answers struct{ wire.Stream }

func (answers) Send([]byte) error { return nil }

// A replica whose log holds a snapshot's last entry says that it has the snapshot.
func TestSnapshotThatTheLogHoldsIsAnsweredOnceThatIsSynced(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		const lag = 900 * time.Millisecond
		g.SlowJournal(3, lag)
		began := time.Now()
		g.set("k", "v")
		g.want("k", "v")
		synctest.Wait()

		st := g.InnerStore(1).Find(nil).Status()
		source, err := snap.Open(g.InnerStore(1).Disk(), st.Desc.RangeID)
		g.must(err)
		defer source.Close()
		h := &wire.SnapshotHeader{Range: 1, Term: st.Term, Image: source.Image, Timeout: time.Minute, Whole: true}
		h.From, _ = st.Desc.OnStore(1)
		h.To, _ = st.Desc.OnStore(3)
		g.must(source.Chunks(func(chunk []byte, _ wire.Stats) ([]byte, error) {
			h.Data = chunk
			return nil, nil
		}))
		if g.InnerStore(3).ReceiveSnapshot(answers{}, h); time.Since(began) < lag {
			t.Errorf("it answered after %v", time.Since(began))
		}
	})
}

// So a journal that is cut short is not taken for one that a crash tore.
func TestStoreSavesItsJournalsEndWhileItRuns(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 1}, func(t *testing.T, g *guest) {
		end := func() (head wire.JournalHead) {
			time.Sleep(time.Second)
			_, err := g.InnerStore(1).Disk().Record(keys.Journal.Key(), &head)
			g.must(err)
			return head
		}
		before := end()
		if g.set("k", "v"); end() == before {
			t.Errorf("it is still %+v", before)
		}
	})
}
