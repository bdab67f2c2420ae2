package lead

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/storage/store"
)

func TestCallsForOneRangeComeOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var seen string
		note := func(what string, tenure store.Tenure) {
			mu.Lock()
			defer mu.Unlock()
			seen += fmt.Sprintf("%s%d ", what, tenure.Term)
		}
		x := New(func(ctx context.Context, tenure store.Tenure) {
			note("+", tenure)
			if tenure.Term == 5 {
				panic("a bug of the host's")
			}
			<-ctx.Done()
			time.Sleep(time.Second)
			note("-", tenure)
		}, slog.New(slog.DiscardHandler))
		change := func(term uint64, pause time.Duration) {
			x.Changed(1, nil, &store.Tenure{Term: term})
			time.Sleep(pause)
		}
		change(1, time.Minute) // It is over before Start.
		change(2, 0)
		x.Start()
		synctest.Wait()
		change(3, time.Millisecond) // It is over before the last call has returned.
		change(4, time.Minute)
		x.Changed(1, &store.Tenure{Term: 3}, nil) // A store that the range has left is late to say so.
		change(3, time.Minute)
		note("!", store.Tenure{})
		change(5, time.Minute)
		change(6, time.Minute)
		x.Stop()
		x.Wait()
		if want := "+2 -2 +4 !0 -4 +5 +6 -6 "; seen != want || len(x.runs) > 0 {
			t.Errorf("got %q, want %q; %d runs are left", seen, want, len(x.runs))
		}
	})
}
