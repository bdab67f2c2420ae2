package rangetest_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// The leader is cut off as it hands over, so its heir serves while it still
// believes that it leads. The requests go straight to the replicas, since a
// client would find the heir.
func TestDeposedLeaderServesNoStaleRead(t *testing.T) {
	for name, hearsProbes := range map[string]bool{"cut off": false, "hearing only its probes' answers": true} {
		t.Run(name, func(t *testing.T) {
			runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
				g.set("k", "old")
				g.want("k", "old")
				invited := false
				g.DropWhole(func(m rangetest.Message, whole *raftgroup.Message) bool {
					drop := invited && (m.From == 1 || m.To == 1) && (whole.Probe == 0 || !hearsProbes)
					invited = invited || m.Type == "TimeoutNow"
					return drop
				})
				_ = g.Node(1).TransferLeader(g.within(50*time.Millisecond), nil, 2) // It never hears the outcome.

				write := g.setting("k", "new")
				_, err := g.InnerStore(2).Find(nil).Write(t.Context(), &wire.Command{Start: write.Span.Start, End: write.Span.End, Payload: write.Payload})
				g.must(err)
				deposed := g.InnerStore(1).Find(nil)
				if !deposed.Status().Leading {
					t.Fatal("the old leader already knows")
				}
				read := guestRequest(g, write.Span, func(r rangekit.Reader) ([]byte, error) {
					value, _, err := r.Get([]byte("k"))
					return value, err
				})
				if value, _, err := deposed.Read(g.within(10*time.Second), store.Basis{}, read.Span, read.Payload, false); err == nil {
					t.Errorf("the old leader answered %q", value)
				}
				g.Heal()
				g.want("k", "new")
			})
		})
	}
}

// A lone voter is confirmed at once, so only the flush holds the read back.
func TestReadSeesAWriteThatIsNotYetFlushed(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 1}, func(t *testing.T, g *guest) {
		g.set("k", "v")
		if synctest.Wait(); g.InnerStore(1).Find(nil).Bytes() != 0 {
			t.Fatal("the write is already flushed")
		}
		g.want("k", "v")
	})
}

func TestStuckRangeLeavesRoomForOtherRangesWrites(t *testing.T) {
	skipVolumeIfShort(t)
	runGuest(t, rangetest.Options{Nodes: 1}, func(t *testing.T, g *guest) {
		const size, budget = 8 << 20, 128 << 20
		g.split("m")
		g.set("z", "1")
		stuck := make(chan struct{})
		var writers sync.WaitGroup
		defer writers.Wait()
		defer close(stuck)
		_, err := g.Node(1).Write(g.within(time.Millisecond), guestRequest(g, g.point("k"), func(rangekit.ReadWriter) ([]byte, error) {
			<-stuck
			return nil, nil
		}))
		g.wantError(err, rangekit.ErrAmbiguous, "")
		large, ctx := g.padded(size), g.within(2*time.Second)
		for range budget/size + 1 {
			writers.Go(func() { _, _ = g.Node(1).Write(ctx, large) })
		}
		synctest.Wait()
		_, err = g.Node(1).Write(g.within(time.Second), g.setting("z", "2"))
		g.must(err)
		<-ctx.Done()
	})
}

func TestSnapshotOfReceiptsAloneTakesASlot(t *testing.T) {
	runGuest(t, rangetest.Options{Nodes: 2, Voters: []rangedesc.StoreID{1}, Large: true}, func(t *testing.T, g *guest) {
		write := guestRequest(g, g.point("k"), func(rangekit.ReadWriter) ([]byte, error) { return nil, nil })
		write.ID = write.Payload
		_, err := g.client.Write(t.Context(), write)
		g.must(err)
		held, moved := g.HoldSnapshots(2), make(chan error, 1)
		go func() { moved <- g.relocate("", 1, 2) }()
		<-held.Reached()
		if h, err := g.InnerStore(1).Holdings(t.Context()); err != nil || h.Snapshots != 1 {
			t.Errorf("the sender has %d slots taken, %v", h.Snapshots, err)
		}
		held.Release()
		g.must(<-moved)
	})
}
