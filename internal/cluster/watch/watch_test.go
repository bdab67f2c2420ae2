package watch_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func key(i int) []byte { return fmt.Appendf(nil, "k%05d", i) }

// pull returns the notices of a watch, which it has established.
func pull(t *testing.T, client *rangekit.Client, span rangedesc.Span) (next func() (rangedesc.Span, error, bool)) {
	next, stop := iter.Pull2(client.Watch(t.Context(), span))
	t.Cleanup(stop)
	first, err, _ := next()
	if err != nil || !first.Equal(span) {
		t.Fatalf("the first notice is %v, %v", first, err)
	}
	return next
}

func TestSlowWatcherGetsOneWideNoticeAndHoldsUpNoWrite(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		next := pull(t, c.Client(), rangedesc.Prefix([]byte("k")))
		began := time.Now()
		for round := range 30 {
			var changes []kv.Change
			for i := range 1000 {
				changes = append(changes, kv.Change{Key: key(1000*round + i)})
			}
			must(t, kv.New(c.Client()).Batch(t.Context(), changes...))
		}
		took := time.Since(began)
		time.Sleep(time.Second)
		got, err, _ := next()
		if want := (rangedesc.Span{Start: key(0), End: rangedesc.Point(key(29_999)).End}); err != nil || !got.Equal(want) || took > time.Second {
			t.Errorf("after %v of writes it got %v, %v", took, got, err)
		}
	})
}

func TestNoticeTakesNoLongerThanTwoWrites(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		c.SetWeather(rangetest.Weather{Delay: 20 * time.Millisecond})
		next := pull(t, c.Client(), rangedesc.Span{})
		for i := range 20 {
			began := time.Now()
			must(t, kv.New(c.Client()).Put(t.Context(), key(i), nil))
			write := time.Since(began)
			got, err, _ := next()
			if err != nil || !got.Equal(rangedesc.Point(key(i))) || time.Since(began) > 2*write {
				t.Fatalf("a write took %v, and the notice %v, %v took %v", write, got, err, time.Since(began))
			}
		}
	})
}

func TestTenThousandIdleWatchesKeepNoRangeAwake(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		watches := 10_000
		if testing.Short() {
			watches = 1000
		}
		must(t, c.Client().Split(t.Context(), key(100), key(500), key(5000)))
		ctx, cancel := context.WithCancel(t.Context())
		var watchers sync.WaitGroup
		defer watchers.Wait()
		defer cancel()
		var notices atomic.Int64
		for i := range watches {
			watchers.Go(func() {
				for _, err := range c.Client().Watch(ctx, rangedesc.Point(key(i))) {
					if err == nil {
						notices.Add(1)
					}
				}
			})
		}
		time.Sleep(10 * time.Second)
		var sent atomic.Int64
		c.DropMessages(func(rangetest.Message) bool { return sent.Add(1) < 0 })
		time.Sleep(time.Minute)
		if sent.Load() != 0 || notices.Load() != int64(watches) {
			t.Errorf("%d Raft messages were sent, and %d notices", sent.Load(), notices.Load())
		}
		must(t, kv.New(c.Client()).Put(ctx, key(777), nil))
		time.Sleep(time.Second)
		if got := notices.Load() - int64(watches); got != 1 {
			t.Errorf("one write gave %d notices", got)
		}
	})
}

func TestWatchEndsWithItsCause(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		ending := func(ctx context.Context, client *rangekit.Client, span rangedesc.Span, meanwhile func()) (last error) {
			for _, last = range client.Watch(ctx, span) {
				meanwhile()
			}
			return last
		}
		want := func(err, class error, mention string) {
			t.Helper()
			if !errors.Is(err, class) || !strings.Contains(err.Error(), mention) {
				t.Errorf("got %v, want %v", err, class)
			}
		}
		want(ending(t.Context(), c.Client(), rangedesc.Span{Start: key(2), End: key(1)}, func() {}), rangekit.ErrInvalidRequest, "k00002")
		ctx, cancel := context.WithCancel(t.Context())
		want(ending(ctx, c.Client(), rangedesc.Span{}, cancel), context.Canceled, "")
		want(ending(t.Context(), c.Node(3).Client, rangedesc.Span{}, func() { c.Stop(3) }), rangekit.ErrClosed, "")
		c.Crash(2)
		time.Sleep(10 * time.Second)
		want(ending(t.Context(), c.Client(), rangedesc.Span{}, func() {}), rangekit.ErrUnavailable, "no leader")
	})
}
