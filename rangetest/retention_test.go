package rangetest_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// sweptWithin is how long after its write a receipt is sure to be gone.
const sweptWithin = rangekit.IDRetention*3/2 + 30*time.Second

// wantTally sends the one write of this key, which adds an x to it.
func (g *guest) wantTally(key, want string) {
	g.t.Helper()
	const name = "tallying" // The payload is the same each time, as that of a write with an ID must be.
	g.functions.Store(name, func(rw rangekit.ReadWriter) ([]byte, error) {
		old, _, _ := rw.Get(rw.Span().Start)
		next := slices.Concat(old, []byte("x"))
		return next, rw.Set(rw.Span().Start, next)
	})
	r := rangekit.Request{Span: g.point(key), Payload: []byte(name), ID: []byte("tally")}
	if got, err := g.client.Write(g.t.Context(), r); string(got) != want || err != nil {
		g.t.Errorf("the write to %q gave %q, %v, want %q", key, got, err, want)
	}
}

func (g *guest) wantReceipts(want int, stores ...rangedesc.StoreID) {
	g.t.Helper()
	for _, s := range stores {
		if got := len(disktest.Dump(g.t, g.InnerStore(s).Disk(), keys.Receipts.All())); got != want {
			g.t.Errorf("%v has %d receipts, want %d", s, got, want)
		}
	}
}

func TestIDIsKeptThroughEveryChangeAndThenSwept(t *testing.T) {
	runGuest(t, rangetest.Options{Large: true, Voters: []rangedesc.StoreID{1, 2}}, func(t *testing.T, g *guest) {
		time.Sleep(2 * time.Second) // So that a sweep comes just before the end of the retention.
		began := time.Now()
		for _, change := range []func(){
			func() {},
			func() { g.split("m") },
			func() { g.must(g.relocate("m", 3, 2)) },
			func() { g.bounce(1, 2, 3) },
			func() { g.must(g.client.Merge(t.Context(), nil)) },
			func() { time.Sleep(time.Until(began.Add(rangekit.IDRetention - time.Second))) },
		} {
			change()
			g.wantTally("a", "x")
			g.wantTally("z", "x")
		}
		time.Sleep(time.Until(began.Add(sweptWithin)))
		g.wantReceipts(0, 1, 2, 3)
		g.wantTally("z", "xx")
	})
}

func TestSleepingRangeSweepsEveryPageThroughItsLog(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		const ids = 9000 // Over two pages.
		began, write := time.Now(), g.setting("k", "v")
		var writers errgroup.Group
		writers.SetLimit(500)
		for i := range ids {
			writers.Go(func() error {
				_, err := g.Node(1).Write(t.Context(), rangekit.Request{Span: write.Span, Payload: write.Payload, ID: fmt.Append(nil, i)})
				return err
			})
		}
		g.must(writers.Wait())
		time.Sleep(rangekit.IDRetention - time.Minute)
		g.wantReceipts(ids, 1, 2, 3)
		g.wantTally("a", "x") // A young one on each side of the old.
		g.wantTally("z", "x")
		if time.Sleep(5 * time.Second); !g.InnerStore(1).Find(nil).Report().Asleep {
			t.Error("the range is awake")
		}

		g.Partition(3)
		time.Sleep(time.Until(began.Add(sweptWithin)))
		g.wantReceipts(2, 1, 2)
		g.wantReceipts(ids+2, 3) // Its own clock expires nothing.
		g.must(g.Check())
		g.wantReceipts(2, 3)
	})
}

func TestSweepThatWasLostWithItsLeadershipIsMadeAgain(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		time.Sleep(time.Until(time.Now().Truncate(10 * time.Second).Add(19500 * time.Millisecond)))
		g.wantTally("k", "x")
		// The store's next sweep goes behind writes that will never commit.
		g.Partition(1)
		for range 10 {
			_, err := g.InnerStore(1).Find(nil).Write(g.within(time.Millisecond), &wire.Command{Payload: g.setting("k", "lost").Payload})
			g.wantError(err, rangekit.ErrAmbiguous, "")
		}
		time.Sleep(5 * time.Second)
		g.Heal()
		time.Sleep(3 * time.Second)
		g.must(g.client.TransferLeader(t.Context(), nil, 1))
		time.Sleep(sweptWithin)
		g.wantReceipts(0, 1, 2, 3)
	})
}
