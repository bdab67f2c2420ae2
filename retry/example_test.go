package retry_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rangekit/rangekit/retry"
)

func ExampleDo() {
	busy := errors.New("busy")
	o := retry.Options{
		MaxAttempts:    3,
		AttemptTimeout: time.Second,
		InitialBackoff: time.Millisecond,
		Retryable:      func(err error) bool { return errors.Is(err, busy) },
	}
	err := retry.Do(context.Background(), o, func(ctx context.Context) error {
		_, bounded := ctx.Deadline()
		fmt.Println("attempt with a deadline:", bounded)
		return busy
	})
	fmt.Println(err)

	// Output:
	// attempt with a deadline: true
	// attempt with a deadline: true
	// attempt with a deadline: true
	// gave up after 3 attempts: busy
}
