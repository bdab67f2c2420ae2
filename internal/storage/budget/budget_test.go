package budget

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
)

// pace has each sender pay for so many chunks, and checks how long that takes.
func pace(t *testing.T, b *Budget, senders, chunks, chunkBytes int, want time.Duration) {
	t.Helper()
	began := time.Now()
	var all sync.WaitGroup
	for range senders {
		all.Go(func() {
			for range chunks {
				if err := b.SpendOnSnapshot(t.Context(), chunkBytes); err != nil {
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

func TestSnapshotsKeepTheirRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1 << 20)
		pace(t, b, 1, 8, wire.ChunkBytes, 2*time.Second)
		pace(t, b, 4, 8, wire.ChunkBytes, 8*time.Second) // They share it.
		pace(t, b, 1, 1<<14, 64, time.Second)            // Each wait is too short for a timer.
		time.Sleep(time.Hour)                            // Idleness earns no burst.
		pace(t, b, 1, 4, wire.ChunkBytes, time.Second)
	})
}

// hurt keeps a budget at its floor until stop is called.
func hurt(b *Budget) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var requests sync.WaitGroup
	requests.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			b.mu.Lock()
			b.feedback.level, b.feedback.requested = leastLevel, time.Now()
			b.mu.Unlock()
		}
	})
	synctest.Wait()
	return func() {
		cancel()
		requests.Wait()
	}
}

func TestWorkHasItsFloorAndNoLimitOnceRequestsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const chunks = 10 * leastBytes / wire.ChunkBytes
		b := New(2 * leastBytes)
		stop := hurt(b)
		pace(t, b, 1, chunks, wire.ChunkBytes, 10*time.Second)
		limited := b.Compactions()
		b.Hurry()
		pace(t, b, 1, chunks/50, wire.ChunkBytes, 100*time.Millisecond)
		stop()
		time.Sleep(idleAfter)
		if limited != 1 || b.Compactions() != 0 {
			t.Errorf("it allowed %d compactions, and then %d", limited, b.Compactions())
		}
		pace(t, b, 1, chunks, wire.ChunkBytes, 5*time.Second)
	})
}

// On any machine, the level settles near the most that leaves requests alone.
func TestLevelFindsWhatRequestsCanBear(t *testing.T) {
	for _, usual := range []time.Duration{200 * time.Microsecond, 50 * time.Millisecond} {
		for _, bearable := range []float64{3, 20, 100} {
			f, now, random := feedback{level: mostLevel}, time.Now(), rand.New(rand.NewPCG(1, 0))
			const calm, busy = 1000, 10_000
			var sum float64
			slow := 0
			for i := range calm + busy {
				now = now.Add(2 * time.Millisecond)
				took := usual/2 + time.Duration(random.Int64N(int64(usual)))
				if i >= calm {
					f.noteWork(now)
					sum += f.level
				}
				if i >= calm && f.level > bearable {
					took += 20 * usual
					slow++
				}
				f.noteWait(Write, took, now)
			}
			if mean := sum / busy; mean < min(bearable, mostLevel)/2 || slow > busy/50 {
				t.Errorf("with waits of %v and %v bearable, the level was %.1f, and %d waits were slow", usual, bearable, mean, slow)
			}
		}
	}
}

// The load may grow during a move that takes hours.
func TestWaitsThatTheWorkDoesNotCauseBecomeUsual(t *testing.T) {
	f, now := feedback{level: mostLevel}, time.Now()
	f.noteWait(Read, time.Millisecond, now)
	for range 1000 {
		now = now.Add(10 * time.Millisecond)
		f.noteWork(now)
		f.noteWait(Read, 20*time.Millisecond, now)
	}
	if f.level != mostLevel {
		t.Errorf("the level is %v", f.level)
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		if err := New(1).SpendOnSnapshot(ctx, wire.ChunkBytes); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestMovesAreSpacedOutOnlyWhileTheStoreServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idle, serving := New(1), New(1)
		defer hurt(serving)()
		for _, c := range []struct {
			b     *Budget
			moves int
			have  time.Duration
			want  time.Duration
		}{
			{idle, 1000, time.Hour, 0},
			{serving, 11, time.Hour, 4 * convoyEvery},
			{serving, 1000, time.Hour, longestMoveWait},
			{serving, 1000, time.Second, time.Second / 2},
		} {
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), c.have)
			defer cancel()
			var all sync.WaitGroup
			for range c.moves {
				all.Go(func() { _ = c.b.SpendOnMove(ctx) })
			}
			if all.Wait(); time.Since(start) != c.want {
				t.Errorf("%d moves took %v to start, want %v", c.moves, time.Since(start), c.want)
			}
		}
	})
}

func TestUsageShowsWhatWasHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1 << 20)
		pace(t, b, 1, 2, 1<<20, 2*time.Second)
		if got, want := b.Usage(), (Usage{Share: 1, Bytes: 2 << 20, Waited: 2 * time.Second}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		b.Note(Read, time.Now())
		b.feedback.level = mostLevel / 4
		if got := b.Usage().Share; got != 0.25 {
			t.Errorf("the share is %v while requests come, want 0.25", got)
		}
		time.Sleep(idleAfter)
		if got := b.Usage().Share; got != 1 {
			t.Errorf("the share is %v once they have ended, want 1", got)
		}
	})
}
