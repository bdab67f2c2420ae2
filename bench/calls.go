package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// callWorkloads time each of kv's calls on many keys, for a few and for very many.
func callWorkloads() (all []workload) {
	for _, s := range []shape{{ranges: 1, keys: 10, valueBytes: 128}, {ranges: 16, keys: 100_000, valueBytes: 128}} {
		w := workload{name: fmt.Sprint("calls-", s.keys), hosts: 3, run: timeCalls(s)}
		for _, call := range new(calls).all() {
			w.rows = append(w.rows, row{figure: call.name, title: fmt.Sprintf("%s, %s keys", call.name, number(float64(s.keys))), unit: millis})
		}
		all = append(all, w)
	}
	return all
}

// calls each work on all of the data, but for those that say otherwise.
type calls struct {
	db      *kv.Client
	keys    [][]byte
	changes []kv.Change
	inFirst int // How many keys the first range has.
}

type namedCall struct {
	name string
	do   func() error
}

// all is in an order that leaves every key written.
func (c *calls) all() []namedCall {
	getOne := func(mode rangekit.ReadMode) func() error {
		return func() error {
			_, _, err := c.db.From(mode).Get(background, c.keys[0])
			return err
		}
	}
	return []namedCall{
		{"DeleteSpan", func() error { return c.db.DeleteSpan(background, rangedesc.Span{}) }},
		{"Batch", func() error { return c.db.Batch(background, c.changes...) }},
		{"Atomic in one range", c.atomic},
		{"GetMany", func() error {
			values, err := c.db.GetMany(background, c.keys...)
			return c.found(len(values), err)
		}},
		{"Count", func() error {
			n, err := c.db.Count(background, everything)
			return c.found(int(n), err)
		}},
		{"Scan", func() error { return c.found(drain(c.db.Scan(background, everything, 0), len(c.keys))) }},
		{"ScanReverse", func() error { return c.found(drain(c.db.ScanReverse(background, everything, 0), len(c.keys))) }},
		{"Watch until it has yielded all", func() error {
			ctx, cancel := context.WithTimeout(background, patience)
			defer cancel()
			return c.found(drain(c.db.Watch(ctx, everything), len(c.keys)))
		}},
		{"Get one from the leader", getOne(rangekit.FromLeader)},
		{"Get one from the nearest", getOne(rangekit.FromNearest)},
		{"Get one stale", getOne(rangekit.FromNearestStale)},
	}
}

func (c *calls) atomic() error {
	applied, err := c.db.Atomic(background, []kv.Condition{{Key: c.keys[0], Value: c.changes[0].Value}}, c.changes[:c.inFirst]...)
	if err == nil && !applied {
		return errors.New("its condition did not hold")
	}
	return err
}

func (c *calls) found(n int, err error) error {
	if err == nil && n != len(c.keys) {
		return fmt.Errorf("found %d keys of %d", n, len(c.keys))
	}
	return err
}

// drain counts items, up to most.
func drain[T any](items iter.Seq2[T, error], most int) (n int, _ error) {
	for _, err := range items {
		n++
		if err != nil || n == most {
			return n, err
		}
	}
	return n, nil
}

// timeCalls records medians, from a host that does not lead the first range.
func timeCalls(s shape) func(*trial) error {
	return func(t *trial) error {
		if err := t.preload(s); err != nil {
			return err
		}
		host := (t.rangekit.leaderOf(keyOf(0)) + 1) % voters
		c := &calls{db: kv.New(t.rangekit.client(host)), inFirst: t.data.first(1)}
		for i := range s.keys {
			c.keys = append(c.keys, keyOf(i))
			c.changes = append(c.changes, kv.Change{Key: keyOf(i), Value: t.data.value(nil, i)})
		}
		return t.measure(func() error {
			times := map[string][]float64{}
			for _, call := range slices.Repeat(c.all(), 9) {
				took, err := timed(call.do)
				if err != nil {
					return fmt.Errorf("%s: %w", call.name, err)
				}
				times[call.name] = append(times[call.name], milliseconds(took))
				t.figures[call.name] = median(times[call.name])
			}
			return nil
		})
	}
}
