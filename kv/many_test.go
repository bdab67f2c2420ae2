package kv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// awkward is keys at which bounds are easily got wrong.
var awkward = []string{"", "\x00", "\x00\x00", "a", "a\x00", "a\x01", "a\xff", "b", "c", "\xff", "\xff\xff", string(bytes.Repeat([]byte{0xff}, rangekit.MaxKeyBytes))}

// model is a cluster of kv, and a map that must agree with it.
type model struct {
	t      *testing.T
	random *rand.Rand
	db     *kv.Client
	pairs  map[string]string
}

func (m *model) key() []byte { return []byte(awkward[m.random.IntN(len(awkward))]) }

func (m *model) span() rangedesc.Span {
	if span := (rangedesc.Span{Start: m.key(), End: m.key()}); !span.IsEmpty() {
		return span
	}
	return rangedesc.Span{}
}

func (m *model) changes() (changes []kv.Change) {
	for range m.random.IntN(6) {
		value := bytes.Repeat([]byte{byte(m.random.Int())}, []int{0, 1, 1, 1, 1, 1, 1, 600 << 10}[m.random.IntN(8)])
		changes = append(changes, kv.Change{Key: m.key(), Value: value, Delete: m.random.IntN(4) == 0})
	}
	return changes
}

func apply(pairs map[string]string, changes ...kv.Change) {
	for _, c := range changes {
		pairs[string(c.Key)] = string(c.Value)
		if c.Delete {
			delete(pairs, string(c.Key))
		}
	}
}

func (m *model) value(key []byte) []byte {
	if value, found := m.pairs[string(key)]; found {
		return append([]byte{}, value...)
	}
	return nil
}

func (m *model) keysIn(span rangedesc.Span) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.pairs)), func(key string) bool { return !span.Contains([]byte(key)) })
}

func (m *model) write(ctx context.Context) {
	switch changes := m.changes(); m.random.IntN(6) {
	case 0:
		span := m.span()
		must(m.t, m.db.DeleteSpan(ctx, span))
		maps.DeleteFunc(m.pairs, func(key, _ string) bool { return span.Contains([]byte(key)) })
	case 1, 2:
		key, holds := m.key(), m.random.IntN(2) == 0
		condition := kv.Condition{Key: key, Value: m.value(key)}
		if !holds {
			condition.Value = []byte("another")
		}
		applied, err := m.db.Atomic(ctx, []kv.Condition{condition}, changes...)
		if applied != (holds && err == nil) || err != nil && !errors.Is(err, rangekit.ErrSpansRanges) {
			m.t.Fatalf("Atomic gave %v, %v, when its condition was %v", applied, err, holds)
		}
		if applied {
			apply(m.pairs, changes...)
		}
	default:
		must(m.t, m.db.Batch(ctx, changes...))
		apply(m.pairs, changes...)
	}
}

func (m *model) read(ctx context.Context) {
	db, span, limit := m.db.From(rangekit.ReadMode(m.random.IntN(2))), m.span(), m.random.IntN(5)
	want := m.keysIn(span)
	if n, err := db.Count(ctx, span); n != int64(len(want)) || err != nil {
		m.t.Fatalf("%v has %d keys, %v; want %.5q", span, n, err, want)
	}
	slices.Reverse(want)
	if limit > 0 {
		want = want[:min(limit, len(want))]
	}
	var got []string
	for pair, err := range db.ScanReverse(ctx, span, limit) {
		must(m.t, err)
		if bytes.Equal(pair.Value, m.value(pair.Key)) {
			got = append(got, string(pair.Key))
		}
	}
	if !slices.Equal(got, want) {
		m.t.Fatalf("%v in reverse has %.5q, want %.5q", span, got, want)
	}
	keys := [][]byte{m.key(), m.key(), m.key(), m.key()}
	values, err := db.GetMany(ctx, keys...)
	must(m.t, err)
	for i, key := range keys {
		if want := m.value(key); !bytes.Equal(values[i], want) || (values[i] == nil) != (want == nil) {
			m.t.Fatalf("%.5q has %.5q, want %.5q", key, values[i], want)
		}
	}
}

// Another client reshapes the ranges, so that this one's word on them is often out of date.
func TestCallsOnManyKeysAgreeWithAMapAsRangesChange(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, cancel := context.WithCancel(t.Context())
		m := &model{t: t, random: rand.New(rand.NewPCG(1, 2)), db: kv.New(c.Client()), pairs: map[string]string{}}
		mirror := map[string]string{}
		var watcher sync.WaitGroup
		watcher.Go(func() {
			for change, err := range m.db.Watch(ctx, rangedesc.Span{}) {
				if was, had := mirror[string(change.Key)]; err == nil && had != change.Delete && was == string(change.Value) {
					t.Errorf("the watch yielded %.5q, which had not changed", change.Key)
				}
				if err == nil {
					apply(mirror, change)
				}
			}
		})
		for range 150 {
			m.write(ctx)
			if key := m.key(); m.random.IntN(3) == 0 && len(key) > 0 {
				must(t, c.Node(2).Split(ctx, key))
			} else if err := c.Node(2).Merge(ctx, key); !errors.Is(err, rangekit.ErrInvalidChange) {
				must(t, err)
			}
			m.read(ctx)
		}
		time.Sleep(5 * time.Second)
		cancel()
		watcher.Wait()
		if !maps.Equal(mirror, m.pairs) {
			t.Errorf("the watch left %.5q, want %.5q", mirror, m.pairs)
		}
	})
}

func TestCountAndGetManyGoOnPastAPage(t *testing.T) {
	node := start(t, 1, kv.Machine{})
	db := kv.New(node.Client)
	large := make([]byte, 15<<20)
	keys := [][]byte{[]byte("c"), []byte("a"), []byte("b")}
	must(t, db.Batch(t.Context(), kv.Change{Key: keys[0], Value: large}, kv.Change{Key: keys[1], Value: large}, kv.Change{Key: keys[2], Value: large}))
	values, err := db.GetMany(t.Context(), keys...)
	must(t, err)
	if n, err := db.Count(t.Context(), rangedesc.Span{}); n != 3 || err != nil || slices.ContainsFunc(values, func(v []byte) bool { return len(v) != len(large) }) {
		t.Errorf("it counted %d, %v", n, err)
	}
}

func TestBatchThatFailsInPartIsAmbiguous(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, db := t.Context(), kv.New(c.Client())
		must(t, c.Client().Split(ctx, []byte("m")))
		must(t, c.Client().Relocate(ctx, []byte("m"), rangedesc.Placement{Voters: []rangedesc.StoreID{3}}))
		c.Stop(3)
		both := []kv.Change{{Key: []byte("a")}, {Key: []byte("z")}}
		for name, c := range map[string]struct {
			err       error
			ambiguous bool
		}{
			"both":         {db.Batch(ctx, both...), true},
			"the span":     {db.DeleteSpan(ctx, rangedesc.Span{}), true},
			"only the one": {db.Batch(ctx, both[1]), false},
		} {
			if !errors.Is(c.err, rangekit.ErrUnavailable) || errors.Is(c.err, rangekit.ErrAmbiguous) != c.ambiguous {
				t.Errorf("%s: %v", name, c.err)
			}
		}
	})
}

func TestWatchOutlastsAnOutage(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 1}, func(t *testing.T, c *rangetest.Cluster) {
		db := kv.New(c.Client())
		must(t, db.Put(t.Context(), []byte("a"), []byte("1")))
		next, stop := iter.Pull2(db.Watch(t.Context(), rangedesc.Span{}))
		defer stop()
		want := func(text string) {
			t.Helper()
			if change, err, _ := next(); err != nil || fmt.Sprintf("%s %s %v", change.Key, change.Value, change.Delete) != text {
				t.Fatalf("got %+v, %v; want %s", change, err, text)
			}
		}
		want("a 1 false")
		must(t, db.Delete(t.Context(), []byte("a")))
		time.Sleep(time.Second)
		c.Crash(1) // The notice has come, and the read that follows it must wait.
		time.AfterFunc(time.Minute, func() { c.Start(1) })
		want("a  true")
	})
}

func set(key, value string) kv.Change { return kv.Change{Key: []byte(key), Value: []byte(value)} }

func TestStaleReadOnAReplicaThatMissedAMerge(t *testing.T) {
	o := rangetest.Options{Machine: kv.Machine{}, Manual: true, Localities: []string{"r=a", "r=a", "r=b"}}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		client := c.Dial("r=b")
		db := kv.New(client)
		must(t, db.Batch(t.Context(), set("a", "1"), set("z", "1")))
		must(t, client.Split(t.Context(), []byte("m")))
		gate := c.PauseAt(rangetest.Step{Name: "commit"})
		var merge sync.WaitGroup
		merge.Go(func() {
			if err := client.Merge(t.Context(), []byte("a")); err != nil {
				t.Error(err)
			}
		})
		<-gate.Reached()
		c.Partition(3)
		gate.Release()
		merge.Wait()

		stale := db.From(rangekit.FromNearestStale)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if _, err := stale.GetMany(ctx, []byte("a"), []byte("z")); err != nil {
			t.Errorf("GetMany: %v", err)
		}
		ctx, cancel = context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for _, err := range stale.ScanReverse(ctx, rangedesc.Span{}, 0) {
			if err != nil {
				t.Errorf("ScanReverse: %v", err)
			}
		}
	})
}

func TestBatchIsAtomicInARangeThatWasMerged(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		ctx := t.Context()
		must(t, c.Client().Split(ctx, []byte("m")))
		writer := c.Dial("")
		must(t, kv.New(writer).Batch(ctx, set("a", "0"), set("z", "0")))
		must(t, c.Client().Merge(ctx, []byte("a")))
		time.Sleep(time.Hour)
		c.SetWeather(rangetest.Weather{Delay: time.Millisecond, Jitter: 5 * time.Millisecond})

		var done atomic.Bool
		var reader sync.WaitGroup
		torn := 0
		reader.Go(func() {
			for !done.Load() {
				var values []string
				for pair, err := range kv.New(c.Client()).Scan(ctx, rangedesc.Span{}, 0) { // One page of one range.
					if err == nil {
						values = append(values, string(pair.Value))
					}
				}
				if len(values) == 1 || len(values) == 2 && values[0] != values[1] {
					torn++
				}
			}
		})
		for i := range 100 {
			must(t, kv.New(writer).Batch(ctx, set("a", fmt.Sprint(i)), set("z", fmt.Sprint(i))))
			must(t, kv.New(writer).DeleteSpan(ctx, rangedesc.Span{}))
		}
		done.Store(true)
		reader.Wait()
		span, err := writer.Locate(ctx, []byte("a"))
		must(t, err)
		if torn > 0 {
			t.Errorf("%d reads of the only range saw half of a Batch or a DeleteSpan. The writer still takes it to be %v", torn, span)
		}
	})
}

func TestBatchIsAmbiguousIfAnyPartIs(t *testing.T) {
	var fence atomic.Pointer[rangekit.Fence]
	lead := func(_ context.Context, l rangekit.Leadership) {
		if l.Desc.Span.Contains([]byte("z")) {
			fence.Store(&l.Fence)
		}
	}
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true, Lead: lead}, func(t *testing.T, c *rangetest.Cluster) {
		must(t, c.Client().Split(t.Context(), []byte("m")))
		db := kv.New(c.Client())
		must(t, db.Batch(t.Context(), set("a", "old"), set("z", "old")))
		gate := c.StallApply(1, rangedesc.Span{Start: []byte("m")})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := db.Fenced(*fence.Load()).Batch(ctx, set("a", "new"), set("z", "new"))
		gate.Release()
		value, _, readErr := db.Get(t.Context(), []byte("z"))
		must(t, readErr)
		if string(value) == "new" && !errors.Is(err, rangekit.ErrAmbiguous) {
			t.Errorf("z has changed, and the error is not ErrAmbiguous: %v", err)
		}
	})
}

func TestWatchGoesOnBesideARangeThatIsDown(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true, Nodes: 4}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		db := kv.New(c.Client())
		must(t, c.Client().Split(ctx, []byte("m")))
		must(t, c.Client().Relocate(ctx, []byte("m"), rangedesc.Placement{Voters: []rangedesc.StoreID{4}}))
		must(t, db.Put(ctx, []byte("a"), nil))
		for change, err := range db.Watch(ctx, rangedesc.Span{}) {
			must(t, err)
			switch string(change.Key) {
			case "a":
				must(t, db.Put(ctx, []byte("z"), nil))
				time.Sleep(time.Second)
				c.Crash(4) // After the notice, and before the watch has read z.
				time.AfterFunc(time.Minute, func() { _ = db.Put(ctx, []byte("b"), nil) })
			case "b":
				c.Start(4)
			case "z":
				return
			}
		}
	})
}
