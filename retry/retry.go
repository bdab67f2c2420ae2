// Package retry repeats an attempt a bounded number of times, with jittered
// backoff between attempts and a deadline on each.
//
// Do returns within MaxAttempts × (AttemptTimeout + MaxBackoff), provided that
// the attempt honours its context. Nothing earns more attempts.
package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
)

// Options bound a loop. A field that is zero or negative takes its default.
type Options struct {
	MaxAttempts    int           // Default 6: one try and five retries.
	AttemptTimeout time.Duration // Default 30 s.
	InitialBackoff time.Duration // Default 50 ms. It doubles after each attempt.
	MaxBackoff     time.Duration // Default 1 s.
	// Retryable reports whether an error is worth another attempt. Nil means all are.
	Retryable func(error) bool
}

func (o Options) withDefaults() Options {
	o.MaxAttempts = positiveOr(o.MaxAttempts, 6)
	o.AttemptTimeout = positiveOr(o.AttemptTimeout, 30*time.Second)
	o.InitialBackoff = positiveOr(o.InitialBackoff, 50*time.Millisecond)
	o.MaxBackoff = positiveOr(o.MaxBackoff, max(time.Second, o.InitialBackoff))
	return o
}

func positiveOr[T int | time.Duration](v, fallback T) T {
	if v > 0 {
		return v
	}
	return fallback
}

// Do calls attempt until it succeeds, fails with an error that is not
// retryable, uses up its attempts or ctx ends. The error that it returns wraps
// that of the last attempt.
func Do(ctx context.Context, o Options, attempt func(ctx context.Context) error) error {
	o = o.withDefaults()
	if err := ctx.Err(); err != nil {
		return err
	}
	for n := 1; ; n++ {
		err := o.once(ctx, attempt)
		switch {
		case err == nil, o.Retryable != nil && !o.Retryable(err):
			return err
		case n == o.MaxAttempts:
			return errors.Wrapf(err, "gave up after %d attempts", n)
		}
		if stop := o.Wait(ctx, n); stop != nil {
			if errors.Is(err, stop) {
				return err
			}
			return errs.Mark(errors.Wrapf(err, "%v after %d attempts", stop, n), stop)
		}
	}
}

func (o Options) once(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, o.AttemptTimeout)
	defer cancel()
	return attempt(ctx)
}

// Backoff returns the pause after the nth failure, counted from one. Jitter
// takes up to a quarter off, and never adds.
func (o Options) Backoff(n int) time.Duration {
	o = o.withDefaults()
	d := min(o.InitialBackoff, o.MaxBackoff)
	for ; n > 1 && d < o.MaxBackoff; n-- {
		d += min(d, o.MaxBackoff-d)
	}
	return d - rand.N(d/4+1)
}

// Wait pauses for Backoff(n). It returns ctx's error if ctx ends first.
func (o Options) Wait(ctx context.Context, n int) error {
	timer := time.NewTimer(o.Backoff(n))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
