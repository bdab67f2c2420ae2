package main

import (
	"bytes"
	"math/rand/v2"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// tinyKeys is how many keys a tiny range has, and a bystander.
const tinyKeys = 64

func splitWorkloads() []workload {
	rows := func(what string, times float64) []row {
		all := []row{
			{figure: "splitting", title: "Longest write to a splitting range, as " + what, unit: millis, times: times},
			{figure: "bystander", title: "The same, to a range that is not splitting", unit: millis, times: times},
		}
		for i := range all {
			if times != 0 {
				all[i].versus = reference{"long/split-tiny", all[i].figure}
			}
		}
		return all
	}
	return []workload{
		{name: "split-tiny", hosts: 3, run: splitUnderWrites(1, tinyKeys), rows: rows("a range of 64 pairs splits", 0)},
		{name: "split-512MiB", hosts: 3, run: splitUnderWrites(1, 512*kib), rows: rows("a 512 MiB range splits", 1.0/3)},
		{name: "split-five", hosts: 3, run: splitUnderWrites(5, 512*kib), rows: rows("five such ranges split at once", 1.0/3)},
	}
}

// splitUnderWrites halves some ranges at once, while they take writes and so does a tiny
// range after them. It records the longest write to each, as the median of three goes.
func splitUnderWrites(ranges, keysEach int) func(*trial) error {
	return func(t *trial) error {
		keysEach := t.scale(keysEach, max(tinyKeys, keysEach/256))
		splitKeys := ranges * keysEach
		if err := t.rangekit.allowHugeRanges(); err != nil {
			return err
		}
		if err := t.prepare(shape{ranges: ranges + 1, keys: splitKeys + keysEach, valueBytes: kib}); err != nil {
			return err
		}
		if err := t.writeFirst(splitKeys + tinyKeys); err != nil {
			return err
		}
		writers := func(first, keys int) load {
			return load{clients: 8, perSecond: 1000, do: t.write, pick: func(c *client) int { return first + c.pick(keys) }}
		}
		toAll := func(do func(*rangekit.Client, []byte) error) error {
			return each(ranges, ranges, func(_ *client, r int) error {
				key := keyOf(t.data.first(r))
				return do(t.rangekit.client(t.rangekit.leaderOf(key)), key)
			})
		}
		split := func() error {
			if err := toAll(func(c *rangekit.Client, key []byte) error { return c.SplitInHalf(background, key) }); err != nil {
				return err
			}
			return t.pause(time.Second)() // Followers finish a split after it has returned.
		}
		return t.measure(func() error {
			var splitting, bystander []float64
			for range 3 {
				awaitCalm()
				aside, err := t.warmUnder(writers(splitKeys, tinyKeys), func() error {
					served, err := t.under(writers(0, splitKeys), split)
					splitting = append(splitting, quantile(served.latencies, 1))
					return err
				})
				if err != nil {
					return err
				}
				bystander = append(bystander, quantile(aside.latencies, 1))
				if err := toAll(func(c *rangekit.Client, key []byte) error { return c.Merge(background, key) }); err != nil {
					return err
				}
			}
			t.figures["splitting"], t.figures["bystander"] = median(splitting), median(bystander)
			return nil
		})
	}
}

func floodWorkloads() []workload {
	largest := func(title string) []row {
		return []row{{figure: "largest", title: title, unit: multiple, limit: 4}}
	}
	ascending := func(keys int) (order []int) {
		for i := range keys {
			order = append(order, i)
		}
		return order
	}
	return []workload{{
		name: "flood-random", hosts: 3, slow: true, run: flood(rand.Perm),
		rows: largest("Largest range over an 8 MiB maximum, as 200 writers put 500 MiB of 80 KiB values"),
	}, {
		name: "flood-ascending", hosts: 3, slow: true, run: flood(ascending),
		rows: largest("The same, in key order"),
	}}
}

// flood writes each key once, in some order, and leaves the splitting to the cluster.
// Ranges only grow, so each is at its largest as it splits or at the end. Its size then
// is that of the acknowledged writes in its span, and owes nothing to rangekit's own count.
func flood(order func(keys int) []int) func(*trial) error {
	const maxRangeBytes, valueBytes = 8 * mib, 80 * kib
	return func(t *trial) error {
		keys := order(t.scale(6400, 300))
		if err := t.rangekit.client(0).SetPolicy(background, rangekit.Policy{MaxRangeBytes: maxRangeBytes, IgnoreLoad: true}); err != nil {
			return err
		}
		if err := t.prepare(shape{ranges: 1, keys: len(keys), valueBytes: valueBytes}); err != nil {
			return err
		}
		sizes := &rangeSizes{written: make([]atomic.Bool, len(keys))}
		observe := sizes.observe
		t.rangekit.onSplit.Store(&observe)
		err := t.measure(func() error {
			return each(len(keys), 200, func(c *client, i int) error {
				defer sizes.written[keys[i]].Store(true)
				return t.write(c, keys[i])
			})
		})
		if err != nil {
			return err
		}
		ranges, err := t.rangekit.client(0).Ranges(background, everything)
		if err != nil {
			return err
		}
		for _, r := range ranges {
			sizes.observe(r.Desc.Span)
		}
		t.figures["largest"] = float64(sizes.mostKeys()*(keyBytes+valueBytes)) / maxRangeBytes
		return t.rangekit.awaitStatus("the splits to end", func(s rangekit.Status) bool {
			for _, r := range s.Ranges {
				if r.Bytes > maxRangeBytes || r.Operation != nil {
					return false
				}
			}
			return true
		})
	}
}

// rangeSizes finds the most keys that any range has had. It is safe for concurrent use.
type rangeSizes struct {
	written []atomic.Bool // By key.

	mu   sync.Mutex
	most int // Guarded by mu.
}

// observe counts the keys that a span has now.
func (s *rangeSizes) observe(span rangedesc.Span) {
	keys := 0
	first := sort.Search(len(s.written), func(i int) bool { return bytes.Compare(keyOf(i), span.Start) >= 0 })
	for i := first; i < len(s.written) && span.Contains(keyOf(i)); i++ {
		if s.written[i].Load() {
			keys++
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.most = max(s.most, keys)
}

func (s *rangeSizes) mostKeys() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.most
}
