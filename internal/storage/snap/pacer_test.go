package snap

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
)

// pace has each sender pay for so many chunks, and checks how long that takes.
func pace(t *testing.T, p *Pacer, senders, chunks, chunkBytes int, want time.Duration) {
	t.Helper()
	began := time.Now()
	var all sync.WaitGroup
	for range senders {
		all.Go(func() {
			for range chunks {
				if err := p.Wait(t.Context(), chunkBytes); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	if took := time.Since(began); (took - want).Abs() > want/20 {
		t.Errorf("%d senders of %d chunks of %d bytes took %v, want %v", senders, chunks, chunkBytes, took, want)
	}
}

func noRequests() int64 { return 0 }

func TestPacerKeepsItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPacer(1<<20, noRequests)
		pace(t, p, 1, 8, wire.ChunkBytes, 2*time.Second)
		pace(t, p, 4, 8, wire.ChunkBytes, 8*time.Second) // They share it.
		pace(t, p, 1, 1<<14, 64, time.Second)            // Each wait is too short for a timer.
		time.Sleep(time.Hour)                            // Idleness earns no burst.
		pace(t, p, 1, 4, wire.ChunkBytes, time.Second)
	})
}

func TestPacerYieldsWhileTheStoreServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, every := time.Now(), time.Millisecond
		requests := func() int64 { return int64(time.Since(began) / every) }
		const chunks = 10 * servingRate / wire.ChunkBytes
		p := NewPacer(2*servingRate, requests)
		pace(t, p, 1, chunks, wire.ChunkBytes, 10*time.Second)
		pace(t, NewPacer(servingRate/2, requests), 1, chunks, wire.ChunkBytes, 20*time.Second)
		every = 50 * time.Millisecond // A trickle does not count.
		pace(t, p, 1, chunks, wire.ChunkBytes, 5*time.Second)
	})
}

func TestPacerEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		if err := NewPacer(1, noRequests).Wait(ctx, wire.ChunkBytes); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestPacerSpacesOutMovesOnlyWhileTheStoreServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		idle, serving := NewPacer(1, noRequests), NewPacer(1, func() int64 { return time.Since(began).Milliseconds() })
		time.Sleep(time.Second)
		for _, c := range []struct {
			p     *Pacer
			moves int
			have  time.Duration
			want  time.Duration
		}{
			{idle, 1000, time.Hour, 0},
			{serving, 11, time.Hour, 10 * servingMoveEvery},
			{serving, 1000, time.Hour, longestMoveWait + 5*time.Millisecond},
			{serving, 1000, time.Second, time.Second / 2},
		} {
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), c.have)
			defer cancel()
			var all sync.WaitGroup
			for range c.moves {
				all.Go(func() { _ = c.p.WaitToMove(ctx) })
			}
			if all.Wait(); time.Since(start) != c.want {
				t.Errorf("%d moves took %v to start, want %v", c.moves, time.Since(start), c.want)
			}
		}
	})
}
