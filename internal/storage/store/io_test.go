package store

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

func (p *pair) split(key string) {
	p.t.Helper()
	r := p.leader(key)
	ids, err := r.store.NewRangeIDs(p.t.Context(), 1)
	disktest.Check(p.t, err)
	_, err = learner.Own(p.t.Context(), r.Replica, learner.Options{}, func(ctx context.Context, owner *replica.Owner) error {
		return owner.Commit(ctx, replica.Txn{
			Kind: replica.Split, Generation: owner.Status().Desc.Generation, Decides: true,
			Keys: [][]byte{[]byte(key)}, RangeIDs: ids,
		})
	})
	disktest.Check(p.t, err)
}

// Each step starts with cold caches. The pair itself checks whose goroutine uses a file.
func TestLoopLeavesAllIOToTheEngine(t *testing.T) {
	for name, tuning := range map[string]Tuning{"small snapshots": {}, "streamed snapshots": {SmallSnapshotBytes: 1}, "ingested snapshots": ingestAll()} {
		t.Run(name, func(t *testing.T) {
			runPair(t, tuning, func(t *testing.T, p *pair) {
				for _, step := range []func(){
					func() { p.set("a", "1") },
					func() { p.set("z", "2") },
					func() { p.change("a", rangedesc.AddVoter) },
					func() { p.split("m") },
					func() { disktest.Check(t, p.leader("a").Check(t.Context(), 1)) },
					func() { p.change("z", rangedesc.RemoveVoter) },
					func() { p.want("a", "1") },
					func() { p.want("z", "2") },
				} {
					step()
					p.rest()
				}
				if got := disktest.Dump(t, p.stores[1].Disk(), keys.Data.All()); len(got) != 1 {
					t.Errorf("the second store has %q, want only a", got)
				}
			})
		})
	}
}

func TestFollowerCatchesUpFromALogThatIsOnlyOnTheDisk(t *testing.T) {
	runPair(t, Tuning{SegmentBytes: 4 << 10}, func(t *testing.T, p *pair) {
		p.change("k", rangedesc.AddNonVoter)
		p.cut.Store(true)
		for range 20 { // The journal goes round.
			p.set("k", "old")
		}
		p.set("k", "new")
		p.rest()
		p.cut.Store(false)
		p.rest()
		if got := disktest.Dump(t, p.stores[1].Disk(), keys.Data.All()); got[string(keys.AppendData(nil, []byte("k")))] != "new" {
			t.Errorf("the follower has %q", got)
		}
	})
}

// Removing a replica reads what it has, so holding reads holds up the engine's writes.
func TestStoreGoesOnWhileAWriteToPebbleIsHeldUp(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.set("z", "2")
		p.change("a", rangedesc.AddVoter)
		p.split("m")
		p.rest()
		release := p.holdReads(1)
		defer release()
		p.change("z", rangedesc.RemoveVoter)
		synctest.Wait()

		began := time.Now()
		p.set("a", "needs both stores")
		if took := time.Since(began); took > 10*time.Millisecond || p.stores[1].Find([]byte("z")) != nil {
			t.Errorf("a write took %v", took)
		}
		time.Sleep(6 * time.Second)
		if failure := p.stores[1].Info().Failure; failure != "it has stalled, on its disk or in a callback" {
			t.Errorf("its failure is %q", failure)
		}
	})
}

func TestRecordsAreNotReadOrSentAheadOfTheirWrite(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.set("z", "2")
		p.split("m")
		p.split("x")
		p.rest()
		s, r := p.stores[0], p.leader("a")
		release := p.holdReads(0)
		defer release()
		s.inbox.post(func(l *loop) { l.writes.Clear(keys.DataIn(rangedesc.Span{Start: []byte("x")})) })
		synctest.Wait()

		changed := make(chan struct{})
		go func() {
			defer close(changed)
			p.change("a", rangedesc.AddVoter)
		}()
		synctest.Wait()
		if len(r.Status().Desc.Replicas) != 2 {
			t.Fatalf("the learner was not added: %v", r.Status().Desc)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		time.AfterFunc(2*time.Second, release) // In case History does go to the disk.
		if history, err := r.History(ctx); !errors.Is(err, base.ErrUnavailable) {
			t.Errorf("its history was read ahead of the transaction's write: %v, %v", history, err)
		}
		release()
		<-changed
	})
}

func TestSnapshotIsIngestedOnlyIfItIsLarge(t *testing.T) {
	for size, ingests := range map[int]uint64{500: 0, 2000: 0, 8000: 1} {
		runPair(t, Tuning{SmallSnapshotBytes: 1000, BatchSnapshotBytes: 4000}, func(t *testing.T, p *pair) {
			value := strings.Repeat("v", size)
			p.set("a", value)
			p.change("a", rangedesc.AddVoter)
			p.rest()
			d := p.stores[1].Disk()
			if got := disktest.Dump(t, d, keys.Data.All()); got[string(keys.AppendData(nil, []byte("a")))] != value {
				t.Errorf("a value of %d bytes did not arrive", size)
			}
			if got := d.Metrics().Ingest.Count; got != ingests {
				t.Errorf("a snapshot of %d bytes took %d ingests, want %d", size, got, ingests)
			}
		})
	}
}
