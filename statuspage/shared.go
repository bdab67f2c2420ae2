package statuspage

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"
)

// shared is an answer of the cluster that all requests share, so that the cluster's
// work does not grow with the number of viewers. A failure is shared too.
type shared[T any] struct {
	fetch             func(context.Context) (T, error)
	freshFor, timeout time.Duration

	calls singleflight.Group
	// These are used only inside calls, which runs one call at a time.
	value T
	err   error
	at    time.Time
}

// get returns a recent answer. The call behind it does not end with the request that began it.
func (s *shared[T]) get(ctx context.Context) (T, error) {
	done := s.calls.DoChan("", func() (any, error) {
		if time.Since(s.at) >= s.freshFor {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
			defer cancel()
			s.value, s.err = s.fetch(ctx)
			s.at = time.Now()
		}
		return s.value, s.err
	})
	select {
	case result := <-done:
		return result.Val.(T), result.Err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
