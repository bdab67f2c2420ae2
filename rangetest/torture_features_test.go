package rangetest_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/archive"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/rangedesc"
)

// features is the part of a run that watches, leads, imports, exports and reads stale.
type features struct {
	*torture
	started atomic.Bool

	// The torture's mu guards these.
	marks map[string]*mark
	stale []access // Each has what a stale read gave as its token.
}

// mark is a key that is written once, so that no later write can make up for a notice that is missed.
type mark struct{ acknowledged, seen bool }

// start starts the watcher and the work of leaders, until stop.
func (f *features) start() (stop func()) {
	f.started.Store(true)
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ctx.Err() == nil { // The first faults may keep it from being established.
			for changed, err := range f.c.Client().Watch(ctx, rangedesc.Span{}) {
				if err != nil {
					f.note("watch: %v", err)
					break
				}
				for _, key := range f.unseenIn(changed) {
					watcher.Go(func() { f.look(ctx, key) })
				}
			}
		}
	})
	return func() {
		f.started.Store(false)
		cancel()
		watcher.Wait()
	}
}

func (f *features) unseenIn(span rangedesc.Span) (keys []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, m := range f.marks {
		if !m.seen && span.Contains([]byte(key)) {
			keys = append(keys, key)
		}
	}
	return keys
}

// look reads a mark once, after a notice.
func (f *features) look(ctx context.Context, key string) {
	for ctx.Err() == nil {
		if value, err := f.c.Client().Read(ctx, rangekit.Request{Span: rangedesc.Point([]byte(key))}); err == nil {
			f.setMark(key, func(m *mark) { m.seen = m.seen || string(value) == key })
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (f *features) setMark(key string, change func(*mark)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.marks[key] == nil {
		f.marks[key] = new(mark)
	}
	change(f.marks[key])
}

func leadKey(i int) []byte { return []byte(tortureKey(i) + "/lead") }

// lead appends its fence to a key of its range, and again once it should no longer.
func (f *features) lead(ctx context.Context, l rangekit.Leadership) {
	i := 0
	for i < tortureKeys && !l.Desc.Span.Contains(leadKey(i)) {
		i++
	}
	write := func() {
		if i < tortureKeys && f.started.Load() {
			ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
			defer cancel()
			payload := fmt.Appendf(nil, "%d/%d ", l.Fence.Range, l.Fence.Term)
			_, _ = f.c.Client().Write(ctx, rangekit.Request{Span: rangedesc.Point(leadKey(i)), Payload: payload, Fence: l.Fence})
		}
	}
	write()
	<-ctx.Done()
	time.Sleep(50 * time.Millisecond) // So that the next leader is often first.
	write()
}

func (f *features) use(random *rand.Rand) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	client, key := f.client(random), tortureKey(random.IntN(tortureKeys))
	var err error
	switch random.IntN(6) {
	case 0:
		err = f.export(ctx, client)
	case 1:
		err = f.mark(func(keys []string) error {
			return client.ImportPairs(ctx, func(yield func(rangekit.Pair, error) bool) {
				for i := 0; i < len(keys) && yield(rangekit.Pair{Key: []byte(keys[i]), Value: []byte(keys[i])}, nil); i++ {
				}
			}, rangekit.BulkOptions{})
		}, "k/", key)
	case 2, 3:
		err = f.mark(func(keys []string) error {
			_, err := client.Write(ctx, rangekit.Request{Span: rangedesc.Point([]byte(keys[0])), Payload: []byte(keys[0])})
			return err
		}, key)
	default:
		var value []byte
		value, err = client.Read(ctx, rangekit.Request{Span: rangedesc.Point([]byte(key)), Mode: rangekit.FromNearestStale})
		f.mu.Lock()
		f.stale = append(f.stale, access{key, string(value)})
		f.mu.Unlock()
	}
	if err != nil && (f.calm || !isAny(err, rangekit.ErrAmbiguous, rangekit.ErrUnavailable, rangekit.ErrClosed, context.DeadlineExceeded)) {
		f.note("a feature: %v", err)
		f.t.Errorf("a feature failed: %v", err)
	}
}

// mark has write give a new key under each prefix itself as its value.
func (f *features) mark(write func(keys []string) error, prefixes ...string) error {
	var keys []string
	for _, prefix := range prefixes {
		keys = append(keys, prefix+"/"+f.token())
		f.setMark(keys[len(keys)-1], func(*mark) {})
	}
	err := write(keys)
	for _, key := range keys {
		f.setMark(key, func(m *mark) { m.acknowledged = err == nil })
	}
	return err
}

// export adds an archive to the history, as a read of every key.
func (f *features) export(ctx context.Context, client *rangekit.Client) error {
	var out bytes.Buffer
	call := f.clock.Add(1)
	if err := client.Export(ctx, rangedesc.Span{}, &out, rangekit.BulkOptions{}); err != nil {
		return err
	}
	returned, values := f.clock.Add(1), map[string]string{}
	in, err := archive.Open(&out)
	if err != nil {
		return err
	}
	err = in.Blocks(func(b *block.Block) error {
		for key, value := range b.All() {
			values[string(key)] = string(value)
		}
		return nil
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range tortureKeys {
		key := tortureKey(i)
		f.history = append(f.history, porcupine.Operation{Input: access{key: key}, Call: call, Output: outcome{value: values[key]}, Return: returned})
	}
	return err
}

// check is for a cluster that has come to rest, whose keys have these values.
func (f *features) check(final map[string]string) {
	time.Sleep(20 * time.Second) // A poll into a dead connection must first time out.
	for i := range tortureKeys {
		value, err := f.c.Client().Read(context.Background(), rangekit.Request{Span: rangedesc.Point(leadKey(i))})
		if err != nil {
			f.t.Fatal(err)
		}
		terms := map[int]int{}
		for fence := range strings.FieldsSeq(string(value)) {
			var id, term int
			if _, err := fmt.Sscanf(fence, "%d/%d", &id, &term); err != nil || term < terms[id] {
				f.t.Errorf("a deposed leader wrote %s to %s: %s", fence, leadKey(i), value)
			}
			terms[id] = term
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, m := range f.marks {
		if m.acknowledged && !m.seen {
			f.t.Errorf("no notice led to %s", key)
		}
	}
	for _, read := range f.stale {
		if !strings.HasPrefix(final[read.key], read.token) {
			f.t.Errorf("a stale read of %s gave %q, which it never was", read.key, read.token)
		}
	}
}
