package store

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"
)

func TestStuckRangeLeavesTheStoresBudgetToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const kib = 1 << 10
		var stuck, other admission
		stuck.init(5*kib, semaphore.NewWeighted(8*kib), nil)
		other.init(5*kib, stuck.store, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range 2 {
			go func() { _, _ = stuck.acquire(ctx, 5*kib-commandCost) }() // The second waits for the first.
		}
		synctest.Wait()
		if _, err := other.acquire(ctx, 3*kib-commandCost); err != nil {
			t.Errorf("the other range waited behind it: %v", err)
		}
		if _, err := other.acquire(ctx, 2*kib-commandCost); err == nil || !other.own.TryAcquire(2*kib) {
			t.Error("it went past the store's budget, or kept its own share")
		}
	})
}

func TestRangeAcceptsASecondOfASlowMachinesWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a admission
		a.init(1<<20, semaphore.NewWeighted(1<<20), nil)
		a.noteRun(5, 500*time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		accepted := -1
		for err := error(nil); err == nil; accepted++ {
			_, err = a.acquire(ctx, 1)
		}
		if accepted != 10 {
			t.Errorf("it accepted %d writes of 100 ms", accepted)
		}
	})
}
