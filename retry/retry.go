// Package retry repeats an attempt a bounded number of times, with jittered
// backoff between attempts and a deadline on each.
//
// Do returns within MaxAttempts × (AttemptTimeout + MaxBackoff), provided that
// the attempt honours its context. Nothing earns more attempts.
//
// [Options.Attempts] has the same backoff, for a loop that a context alone bounds.
package retry

import (
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
)

// Options bound a loop. A field that is zero or negative takes its default.
type Options struct {
	MaxAttempts    int           // Default 6: one try and five retries.
	AttemptTimeout time.Duration // Default 30 s.
	InitialBackoff time.Duration // Default 50 ms. It grows by Multiplier after each attempt.
	MaxBackoff     time.Duration // Default 1 s.
	// Retryable reports whether an error is worth another attempt. Nil means all are.
	Retryable func(error) bool
	// Multiplier is the ratio of each backoff to the one before. Default 2.
	Multiplier int
	// ImmediateRetries is how many retries follow at once, before the backoff
	// begins. Default none.
	ImmediateRetries int
}

func (o Options) withDefaults() Options {
	o.MaxAttempts = positiveOr(o.MaxAttempts, 6)
	o.AttemptTimeout = positiveOr(o.AttemptTimeout, 30*time.Second)
	o.InitialBackoff = positiveOr(o.InitialBackoff, 50*time.Millisecond)
	o.MaxBackoff = positiveOr(o.MaxBackoff, max(time.Second, o.InitialBackoff))
	o.Multiplier = positiveOr(o.Multiplier, 2)
	o.ImmediateRetries = positiveOr(o.ImmediateRetries, 0)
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

// Attempts yields 0, 1, 2 and so on until ctx ends, with the backoff between them.
// The body of the loop makes the attempt, and leaves when it needs no other. So a
// loop that runs out means that ctx has ended. MaxAttempts, AttemptTimeout and
// Retryable play no part, and nothing is allocated before the first pause.
func (o Options) Attempts(ctx context.Context) iter.Seq[int] {
	return func(yield func(int) bool) {
		for failures := 0; ctx.Err() == nil; failures++ {
			if !yield(failures) {
				return
			}
			_ = o.Wait(ctx, failures+1) // It fails only once ctx has ended.
		}
	}
}

// Backoff returns the pause after the nth failure, counted from one. Jitter
// takes up to a quarter off, and never adds.
func (o Options) Backoff(n int) time.Duration {
	o = o.withDefaults()
	if o.ImmediateRetries > 0 && n <= o.ImmediateRetries {
		return 0
	}
	d := min(o.InitialBackoff, o.MaxBackoff)
	multiplier := time.Duration(o.Multiplier)
	for n -= o.ImmediateRetries; n > 1 && multiplier > 1 && d < o.MaxBackoff; n-- {
		if d > o.MaxBackoff/multiplier { // The product might overflow.
			d = o.MaxBackoff
		} else {
			d *= multiplier
		}
	}
	return d - rand.N(d/4+1)
}

// Wait pauses for Backoff(n). It returns ctx's error if ctx ends first.
func (o Options) Wait(ctx context.Context, n int) error {
	backoff := o.Backoff(n)
	if backoff == 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(backoff)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
