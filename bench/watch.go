package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	etcdclient "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/rangedesc"
)

// watchable is a cluster that has watches.
type watchable interface {
	// Watch calls notify once it is established, and then for each notice, until ctx ends.
	Watch(ctx context.Context, span rangedesc.Span, notify func()) error
}

func (c *rangekitCluster) Watch(ctx context.Context, span rangedesc.Span, notify func()) error {
	for _, err := range c.client(0).Watch(ctx, span) {
		if err != nil {
			return err
		}
		notify()
	}
	return nil
}

func (c *etcdCluster) Watch(ctx context.Context, span rangedesc.Span, notify func()) error {
	for resp := range c.leader.Watch(ctx, string(span.Start), etcdclient.WithRange(string(span.End)), etcdclient.WithCreatedNotify()) {
		if err := resp.Err(); err != nil {
			return err
		}
		for range max(len(resp.Events), 1) {
			notify()
		}
	}
	return ctx.Err()
}

const watchers = 1000

func watchWorkloads() []workload {
	cost := func(what string) []row {
		return []row{
			{figure: "watched", title: "Write 128 B to 100,000 keys, 64 clients, with 1,000 watchers of " + what, unit: perSecond},
			{figure: "rate", title: "The same, with none", unit: perSecond},
		}
	}
	return []workload{{
		name: "watch-latency", hosts: 3, processes: true, run: watchLatency,
		rows: []row{
			{figure: "notice", title: "From the start of a write to its notice, p50", unit: millis, times: 0.5, versus: reference{figure: "write"}},
			{figure: "write", title: "The write itself, p50", unit: millis},
			{figure: "notice-p99", title: "To its notice, p99", unit: millis},
		},
	},
		{name: "watch-own-keys", hosts: 3, processes: true, run: writesWatched(1), rows: cost("100 keys each")},
		{name: "watch-all-keys", hosts: 3, processes: true, run: writesWatched(watchers), rows: cost("every key")},
	}
}

// watching runs work once n watches are established. spanOf gives the span of each.
func (t *trial) watching(n int, spanOf func(i int) rangedesc.Span, notify func(), work func() error) error {
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	var established sync.WaitGroup
	var watches errgroup.Group
	for i := range n {
		established.Add(1)
		watches.Go(func() error {
			first := true
			err := t.cluster.(watchable).Watch(ctx, spanOf(i), func() {
				if first {
					first = false
					established.Done()
				} else {
					notify()
				}
			})
			if first {
				established.Done()
			}
			if ctx.Err() != nil {
				return nil
			}
			return fmt.Errorf("a watch ended: %w", err)
		})
	}
	established.Wait()
	err := work()
	cancel()
	return errors.Join(err, watches.Wait())
}

func watchLatency(t *trial) error {
	if err := t.prepare(shape{ranges: 1, keys: t.scale(2000, 50), valueBytes: 128}); err != nil {
		return err
	}
	noticed := make(chan time.Time, t.data.keys)
	all := func(int) rangedesc.Span { return rangedesc.Span{Start: keyOf(0), End: keyOf(t.data.keys)} }
	var writes, notices []float64
	err := t.watching(1, all, func() { noticed <- time.Now() }, func() error {
		return each(t.data.keys, 1, func(c *client, i int) error {
			began := time.Now()
			if err := t.write(c, i); err != nil {
				return err
			}
			writes = append(writes, milliseconds(time.Since(began)))
			select {
			case at := <-noticed:
				notices = append(notices, milliseconds(at.Sub(began)))
				return nil
			case <-time.After(patience):
				return errors.New("a write had no notice")
			}
		})
	})
	t.figures["write"], t.figures["notice"], t.figures["notice-p99"] = median(writes), median(notices), quantile(notices, 0.99)
	return err
}

// writesWatched has so many of the watchers on each key.
func writesWatched(each int) func(*trial) error {
	return func(t *trial) error {
		if err := t.prepare(shape{ranges: 1, keys: 100_000, valueBytes: 128}); err != nil {
			return err
		}
		width := t.data.keys / watchers * each
		spanOf := func(i int) rangedesc.Span {
			return rangedesc.Span{Start: keyOf(i / each * width), End: keyOf((i/each + 1) * width)}
		}
		l := load{clients: 64, do: t.write}
		alone, err := t.warmUnder(l, t.pause(window))
		if err != nil {
			return err
		}
		t.figures["rate"] = alone.perSecond
		return t.watching(watchers, spanOf, func() {}, func() error {
			return t.measure(func() error {
				watched, err := t.warmUnder(l, t.pause(window))
				t.figures["watched"] = watched.perSecond
				return err
			})
		})
	}
}
