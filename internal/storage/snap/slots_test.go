package snap

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rangekit/rangekit/internal/testing/disktest"
)

func TestUrgentSnapshotsGoFirstAndOtherwiseInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, granted, order := NewSlots(2), make(chan string, 8), ""
		for name := range strings.SplitSeq("abcDeFg", "") { // A capital is urgent.
			go func() {
				if s.Acquire(t.Context(), name < "a") == nil {
					granted <- name
				}
			}()
			synctest.Wait()
		}
		for left := 7; left > 0; left-- {
			if len(granted) != min(left, 2) || s.Busy() != left {
				t.Fatalf("after %q, %d hold the two slots and %d are busy", order, len(granted), s.Busy())
			}
			order += <-granted
			s.Release()
			synctest.Wait()
		}
		if order != "abDFceg" {
			t.Errorf("they went in the order %s", order)
		}
	})
}

func TestQueueForSlotsIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, results := NewSlots(1), make(chan error, maxWaiting)
		ctx, cancel := context.WithCancel(t.Context())
		disktest.Check(t, s.Acquire(ctx, false))
		for range maxWaiting {
			go func() { results <- s.Acquire(ctx, false) }()
		}
		synctest.Wait()
		if err := s.Acquire(ctx, false); err == nil || len(results) > 0 {
			t.Errorf("one too many got %v, and %d others were turned away", err, len(results))
		}
		cancel()
		for range maxWaiting {
			if err := <-results; !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled wait gave %v", err)
			}
		}
		if s.Busy() != 1 {
			t.Errorf("%d are busy, want only the holder", s.Busy())
		}
	})
}

func TestFullQueueStillTakesUrgentSnapshots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSlots(1)
		disktest.Check(t, s.Acquire(t.Context(), false))
		for _, urgent := range []bool{false, true} {
			want := s.Busy() + maxWaiting
			for range maxWaiting + 1 {
				go func() { _ = s.Acquire(t.Context(), urgent) }()
			}
			if synctest.Wait(); s.Busy() != want {
				t.Errorf("with urgent %v, %d are busy, want %d", urgent, s.Busy(), want)
			}
		}
	})
}

func TestSlotGrantedToACancelledCallerIsNotLost(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s := NewSlots(1)
	for range 100 { // Both the grant and the cancellation are ready, so either may win.
		if s.Acquire(ctx, false) == nil {
			s.Release()
		}
		if s.Busy() != 0 {
			t.Fatal("the slot is still taken")
		}
	}
}
