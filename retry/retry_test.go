package retry_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/retry"
)

var errFlaky = errors.New("flaky")

func TestDefaultSchedule(t *testing.T) {
	for _, o := range []retry.Options{{}, {MaxAttempts: -1, AttemptTimeout: -1, InitialBackoff: -1, MaxBackoff: -1}} {
		synctest.Test(t, func(t *testing.T) {
			var starts []time.Time
			err := retry.Do(context.Background(), o, func(ctx context.Context) error {
				if deadline, _ := ctx.Deadline(); time.Until(deadline) != 30*time.Second {
					t.Errorf("an attempt has %v", time.Until(deadline))
				}
				starts = append(starts, time.Now())
				return errFlaky
			})
			if !errors.Is(err, errFlaky) || len(starts) != 6 {
				t.Fatalf("%d attempts: %v", len(starts), err)
			}
			for i, most := range []time.Duration{50, 100, 200, 400, 800} {
				if pause, most := starts[i+1].Sub(starts[i]), most*time.Millisecond; pause > most || pause < most*3/4 {
					t.Errorf("pause %d is %v, want at most %v and at least three quarters of that", i+1, pause, most)
				}
			}
			if pause := time.Since(starts[5]); pause != 0 {
				t.Errorf("it paused for %v after the last attempt", pause)
			}
		})
	}
}

func TestBackoffIsCappedAndJittered(t *testing.T) {
	for _, c := range []struct {
		retry.Options
		n    int
		most time.Duration
	}{
		{retry.Options{}, 0, 50 * time.Millisecond},
		{retry.Options{}, 6, time.Second},
		{retry.Options{}, math.MaxInt, time.Second},
		{retry.Options{InitialBackoff: time.Minute}, 3, time.Minute},
		{retry.Options{MaxBackoff: time.Millisecond}, 1, time.Millisecond},
		{retry.Options{MaxBackoff: math.MaxInt64}, 100, math.MaxInt64},
	} {
		low, high := c.most, time.Duration(0)
		for range 1000 {
			d := c.Backoff(c.n)
			low, high = min(low, d), max(high, d)
		}
		if high > c.most || low < c.most-c.most/4 || high-low < c.most/8 {
			t.Errorf("%+v: backoffs run from %v to %v", c, low, high)
		}
	}
}

func TestEachAttemptHasItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := retry.Options{MaxAttempts: 3, AttemptTimeout: time.Minute, MaxBackoff: time.Second}
		start := time.Now()
		err := retry.Do(context.Background(), o, func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took < 3*time.Minute || took > 3*(time.Minute+time.Second) {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

func TestStops(t *testing.T) {
	fatal := errors.New("fatal")
	for _, last := range []error{nil, fatal} {
		synctest.Test(t, func(t *testing.T) {
			var contexts []context.Context
			o := retry.Options{Retryable: func(err error) bool { return errors.Is(err, errFlaky) }}
			err := retry.Do(t.Context(), o, func(ctx context.Context) error {
				if contexts = append(contexts, ctx); len(contexts) < 3 {
					return errFlaky
				}
				return last
			})
			if !errors.Is(err, last) || len(contexts) != 3 {
				t.Errorf("got %v after %d attempts, want %v after 3", err, len(contexts), last)
			}
			for _, ctx := range contexts {
				if ctx.Err() == nil {
					t.Error("an attempt's context outlives it")
				}
			}
		})
	}
}

func TestCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start, attempts := time.Now(), 0
		attempt := func(context.Context) error {
			attempts++
			return errFlaky
		}
		err := retry.Do(ctx, retry.Options{InitialBackoff: time.Hour}, attempt)
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errFlaky) || time.Since(start) != time.Second {
			t.Errorf("ending in a pause: %v after %v", err, time.Since(start))
		}
		if err := retry.Do(ctx, retry.Options{}, attempt); !errors.Is(err, context.DeadlineExceeded) || attempts != 1 {
			t.Errorf("ended beforehand: %v, with %d attempts in all", err, attempts)
		}
	})
}

func TestAttemptsFollowAtOnceAndThenBackOffUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms = time.Millisecond
		o := retry.Options{ImmediateRetries: 2, InitialBackoff: ms, Multiplier: 4, MaxBackoff: 50 * ms}
		pauses := []time.Duration{0, 0, 0, ms, 4 * ms, 16 * ms, 50 * ms}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		last, attempts := began, 0
		for n := range o.Attempts(ctx) {
			want := pauses[min(n, len(pauses)-1)]
			if got := time.Since(last); n != attempts || got > want || got < want*3/4 {
				t.Errorf("attempt %d was numbered %d, and came after %v, want %v", attempts, n, got, want)
			}
			last = time.Now()
			attempts++
		}
		if took := time.Since(began); took != time.Second || attempts < 20 {
			t.Errorf("it made %d attempts in %v", attempts, took)
		}
		for range o.Attempts(ctx) {
			t.Fatal("it made an attempt under a context that had ended")
		}
	})
}
