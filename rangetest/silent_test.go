package rangetest_test

import (
	"context"
	"testing"
	"time"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// A dial to a node that is frozen or cut off hangs for many seconds. A command that has
// just started, and has little time, must not wait for it once for each question.
func TestNewClientWaitsOnceForASilentNode(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		g.Crash(3)
		time.Sleep(5 * time.Second)
		client := g.Dial("")
		for _, patience := range []time.Duration{700 * time.Millisecond, 100 * time.Millisecond} {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			status, err := client.Status(ctx, rangedesc.Span{})
			cancel()
			if err != nil || !status.Stores[0].Live || status.Stores[2].Live || status.Ranges[0].Unavailable {
				t.Fatalf("within %v, got %+v and %v", patience, status, err)
			}
		}
	})
}
