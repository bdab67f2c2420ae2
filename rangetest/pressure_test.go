package rangetest_test

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// padded returns a write that takes so many bytes of log, and leaves no more data.
func (g *guest) padded(size int) rangekit.Request {
	r := g.setting("k", "v")
	r.Payload = append(r.Payload, make([]byte, size)...)
	return r
}

func liveHeapBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// It measures the heap, so it must not be parallel.
func TestOverloadIsRefusedAndNotQueued(t *testing.T) {
	const size, budget = 4 << 20, 128 << 20
	rangetest.Run(t, rangetest.Options{Machine: ledger{}, Manual: true, Nodes: 1}, func(t *testing.T, c *rangetest.Cluster) {
		g := &guest{Cluster: c, t: t}
		small := rangekit.Request{Span: g.point("k"), Payload: []byte("x")}
		stall, before := c.StallDisk(1), liveHeapBytes()
		_, err := c.Client().Write(g.within(time.Millisecond), small)
		g.wantError(err, rangekit.ErrAmbiguous, "")
		<-stall.Reached()

		// Callers give up, but what the store has accepted it must keep.
		large := rangekit.Request{Span: small.Span, Payload: make([]byte, size)}
		accepted := 0
		for range 3 * budget / size {
			if _, err := c.Node(1).Write(g.within(time.Millisecond), large); errors.Is(err, rangekit.ErrAmbiguous) {
				accepted += size
			} else {
				g.wantError(err, rangekit.ErrUnavailable, "too many writes waiting")
			}
		}
		if grown := liveHeapBytes() - before; accepted > budget || accepted < budget/2 || grown > budget*5/4 {
			t.Errorf("it accepted %d MiB, and the heap grew by %d MiB", accepted>>20, grown>>20)
		}
		g.bounce(1)
		_, err = c.Client().Write(t.Context(), small)
		g.must(err)
	})
}

func (g *guest) logBytes(s rangedesc.StoreID) (stored, cached int64) {
	h, err := g.InnerStore(s).Holdings(g.t.Context())
	g.must(err)
	return h.LogBytes, h.CachedLogBytes
}

func TestLogStaysBoundedWhileAFollowerIsDown(t *testing.T) {
	skipVolumeIfShort(t)
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		const size, kept = 128 << 10, 4 << 20
		g.Crash(3)
		g.SetWeather(rangetest.Weather{Jitter: 20 * time.Millisecond})
		time.Sleep(3 * time.Second)
		write, most := g.padded(size), map[rangedesc.StoreID]int64{}
		for range 6 * kept / size {
			_, err := g.client.Write(t.Context(), write)
			g.must(err)
			time.Sleep(50 * time.Millisecond)
			for _, s := range []rangedesc.StoreID{1, 2} {
				stored, _ := g.logBytes(s)
				most[s] = max(most[s], stored)
			}
		}
		if max(most[1], most[2]) > kept*5/4 || min(most[1], most[2]) < kept*3/4 {
			t.Errorf("the logs grew to %v bytes, want about %d", most, kept)
		}
		if g.must(g.Check()); g.snapshots.Load() == 0 {
			t.Error("the follower caught up with no snapshot")
		}
	})
}

// The leader pushes back only for its own machine. A follower whose machine is
// slower takes a bounded backlog, and keeps most of it on its disk.
func TestSlowFollowerKeepsABoundedBacklogOnDisk(t *testing.T) {
	skipVolumeIfShort(t)
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		const size, backlog = 1 << 20, 32 << 20
		var runs atomic.Int32
		stuck := make(chan struct{})
		release := sync.OnceFunc(func() { close(stuck) })
		defer release()
		g.SetWeather(rangetest.Weather{Delay: time.Millisecond}) // So that the leader applies first.
		g.must(g.write(g.point("k"), func(rangekit.ReadWriter) ([]byte, error) {
			if runs.Add(1) == 2 {
				<-stuck
			}
			return nil, nil
		}))
		write := g.padded(size)
		for range backlog * 3 / 2 / size {
			_, err := g.Node(1).Write(t.Context(), write)
			g.must(err)
			time.Sleep(100 * time.Millisecond)
		}
		stored, cached := g.logBytes(2)
		if other, otherCached := g.logBytes(3); other > stored { // Either follower may be the slow one.
			stored, cached = other, otherCached
		}
		if stored < backlog || stored > backlog+4*size || cached > backlog/2 {
			t.Errorf("the follower has %d MiB of log, %d MiB of it in memory", stored>>20, cached>>20)
		}
		release()
		g.must(g.Check())
	})
}

func TestFollowerWithASlowDiskTakesABoundedBacklog(t *testing.T) {
	skipVolumeIfShort(t)
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		const size, unsynced = 1 << 20, 8 << 20
		stall, write := g.StallDisk(3), g.padded(size)
		for range 3 * unsynced / size {
			_, err := g.Node(1).Write(t.Context(), write)
			g.must(err)
		}
		if stored, _ := g.logBytes(3); stored < unsynced || stored > unsynced+3*size {
			t.Errorf("the follower took %d MiB while its disk stood still", stored>>20)
		}
		stall.Release()
		time.Sleep(5 * time.Second)
		if stored, _ := g.logBytes(1); stored != 0 {
			t.Errorf("the leader still keeps %d bytes of log for it", stored)
		}
	})
}

func TestRestingRangeKeepsNoEntriesInMemory(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		g.Crash(3) // So that the log is kept for it.
		time.Sleep(5 * time.Second)
		_, err := g.client.Write(t.Context(), g.padded(4<<10))
		g.must(err)
		time.Sleep(5 * time.Second)
		for _, s := range []rangedesc.StoreID{1, 2} {
			if stored, cached := g.logBytes(s); stored < 4<<10 || cached != 0 {
				t.Errorf("%v has %d bytes of log, %d of them in memory", s, stored, cached)
			}
		}
	})
}

func TestMovesAreNotPacedForRequestsThatHaveEnded(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		wait := func() time.Duration {
			began := time.Now()
			for range 30 {
				g.must(g.InnerStore(1).WaitToMove(t.Context()))
			}
			return time.Since(began)
		}
		burst := func() {
			for range 200 {
				_, err := g.Node(1).Write(t.Context(), g.padded(0))
				g.must(err)
			}
		}
		if burst(); wait() == 0 {
			t.Error("moves are not paced just after a burst of writes")
		}
		burst()
		if time.Sleep(time.Second); wait() != 0 {
			t.Error("moves are paced a second after it")
		}
	})
}
