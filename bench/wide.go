package main

import (
	"fmt"
	"slices"

	"github.com/rangekit/rangekit/scatter"
)

// wideWorkloads are on inputs that rangekit was not tuned to. Most run it alone.
func wideWorkloads() []workload {
	return inGroup("wide", slices.Concat(sustainedWorkloads(), bothWays(valueWorkloads()), sizeWorkloads(), bothWays(clientWorkloads())))
}

// bothWays follows each workload with the same through a dialled client.
func bothWays(embedded []workload) (all []workload) {
	for _, w := range embedded {
		dialled := w
		dialled.name, dialled.dialled, dialled.rows = w.name+"/dialled", true, slices.Clone(w.rows)
		for i := range dialled.rows {
			dialled.rows[i].title += ", dialled"
		}
		w.name += "/embedded"
		all = append(all, w, dialled)
	}
	return all
}

// sustainedWorkloads write for long enough that flushes and compactions weigh in fully.
func sustainedWorkloads() (all []workload) {
	for _, ranges := range []int{1, 64} {
		all = append(all, workload{
			name: fmt.Sprint("sustained-", ranges), hosts: 3, tuning: &tuning{rtt: 100}, run: writes(ranges, 256, 10*window),
			rows: []row{
				{figure: "rate", title: fmt.Sprintf("Write 128 B for %v, 256 clients, ranges: %d", 10*window, ranges), unit: perSecond},
				{figure: "p99", title: "The same, p99", unit: millis},
			},
		})
	}
	return all
}

func valueWorkloads() (all []workload) {
	for _, size := range []struct {
		name                 string
		bytes, keys, clients int
	}{{"16B", 16, 100_000, 256}, {"4KiB", 4 * kib, 32_000, 256}, {"1MiB", mib, 128, 16}} {
		for _, kind := range []string{"random", "compressible"} {
			s := shape{ranges: 1, keys: size.keys, valueBytes: size.bytes, compressible: kind == "compressible"}
			about := fmt.Sprintf("%s %s values, %s keys, %d clients", size.name, kind, number(float64(size.keys)), size.clients)
			all = append(all, workload{
				name: "values-" + size.name + "-" + kind, hosts: 3, run: readThenWrite(s, size.clients),
				rows: []row{
					{figure: "writes", title: "Write " + about, unit: perSecond},
					{figure: "reads", title: "Read the same", unit: perSecond},
				},
			})
		}
	}
	return all
}

// sizeWorkloads set a large case against a small one. No client's path matters to them.
func sizeWorkloads() []workload {
	const noise = 0.9 // As fast, within what two runs differ by.
	speed := func(title string) row { return row{figure: "speed", title: title, unit: mibPerSecond} }
	first := row{figure: "first", title: "The same, the first move alone", unit: mibPerSecond}
	held := row{figure: "held", title: "The same, peak extra Go heap of all nodes together", unit: mebibytes, limit: 64}
	heap := row{figure: "heap", title: "The same, garbage included", unit: mebibytes}
	compressible := kibValues(256)
	compressible.compressible = true
	return []workload{{
		name: "move-256MiB", hosts: 4, run: moveLargeHeld(kibValues(256)),
		rows: []row{speed("Move 256 MiB of 1 KiB random values"), first, held, heap},
	}, {
		name: "move-compressible", hosts: 4, run: moveLargeHeld(compressible),
		rows: []row{speed("Move 256 MiB of 1 KiB compressible values"), first, held, heap},
	}, {
		name: "move-1MiB-values", hosts: 4, run: moveLargeHeld(shape{ranges: 1, keys: 256, valueBytes: mib}),
		rows: []row{speed("Move 256 MiB of 1 MiB random values"), first, held, heap},
	}, {
		name: "move-tiny-keys", hosts: 4, run: moveLargeHeld(smallPairs),
		rows: []row{speed("Move 3,000,000 pairs of 16 B"), first, held, heap},
	}, {
		name: "move-2.5GiB", hosts: 4, run: moveHuge,
		rows: []row{
			{figure: "speed", title: "Move 2.5 GiB of 1 KiB random values", unit: mibPerSecond, times: noise, versus: reference{"wide/move-256MiB", "speed"}},
			first, held, heap,
		},
	}, {
		name: "scatter-1000", hosts: 6, noisy: true, run: scatterRanges(1000, scatter.Options{}),
		rows: []row{{figure: "rate", title: "Scatter 1,000 ranges", unit: movesPerSecond}},
	}, {
		name: "scatter-10000", hosts: 6, noisy: true, run: scatterRanges(10_000, scatter.Options{}),
		rows: []row{{figure: "rate", title: "Scatter 10,000 ranges", unit: movesPerSecond, times: noise, versus: reference{"wide/scatter-1000", "rate"}}},
	}, {
		name: "restart", hosts: 3, run: restartRanges,
		rows: []row{{figure: "time", title: "Restart three nodes, until 10,000 ranges have each served a write", unit: seconds, limit: 10}},
	}, {
		name: "idle", hosts: 3, run: idleRanges(10_000),
		rows: []row{
			{figure: "cpu", title: "CPU of 10,000 idle ranges on three nodes", unit: ofACore, limit: 1},
			{figure: "heap", title: "The same, Go heap per replica", unit: kibibytes, limit: 16},
			{figure: "goroutines", title: "The same, goroutines", unit: count},
		},
	}}
}

func clientWorkloads() []workload {
	reshaped := func(size string) []row {
		return []row{
			{figure: "split", title: "SplitInHalf of " + size, unit: millis},
			{figure: "merge", title: "Merge of the halves", unit: millis},
			{figure: "first", title: "Scan of the first 10 pairs", unit: millis},
			{figure: "scan", title: "Scan of all of it", unit: millis},
		}
	}
	return []workload{
		{name: "reshape-tiny", hosts: 3, run: reshape(nearEmpty(1), (*trial).preload), rows: reshaped("a range of 10 pairs")},
		{name: "reshape-256MiB", hosts: 3, run: reshape(kibValues(256), (*trial).preloadLarge), rows: reshaped("a 256 MiB range")},
	}
}

func readThenWrite(s shape, clients int) func(*trial) error {
	return func(t *trial) error {
		s.keys = t.scale(s.keys, clients)
		if err := t.preload(s); err != nil {
			return err
		}
		awaitCalm()
		return t.measure(func() error {
			read, err := t.under(load{clients: clients, do: t.read}, t.pause(window))
			if err != nil {
				return err
			}
			written, err := t.under(load{clients: clients, do: t.write}, t.pause(window))
			t.figures["reads"], t.figures["writes"] = read.perSecond, written.perSecond
			return err
		})
	}
}

func moveHuge(t *trial) error {
	if err := t.rangekit.allowHugeRanges(); err != nil {
		return err
	}
	return moveLargeHeld(kibValues(2560))(t)
}

// reshape records the median times of splitting a range, merging it again and scanning it.
func reshape(s shape, preload func(*trial, shape) error) func(*trial) error {
	return func(t *trial) error {
		if err := preload(t, s); err != nil {
			return err
		}
		key := keyOf(0)
		host := t.rangekit.leaderOf(key)
		steps := []struct {
			figure string
			do     func() error
		}{
			{"split", func() error { return t.rangekit.client(host).SplitInHalf(background, key) }},
			{"merge", func() error { return t.rangekit.client(host).Merge(background, key) }},
			{"first", func() error { return t.skim(host, 10) }},
			{"scan", func() error { return t.skim(host, t.data.keys) }},
		}
		return t.measure(func() error {
			times := map[string][]float64{}
			for _, step := range slices.Repeat(steps, 5) {
				awaitCalm() // Followers finish a split after it has returned.
				took, err := timed(step.do)
				if err != nil {
					return fmt.Errorf("%s: %w", step.figure, err)
				}
				times[step.figure] = append(times[step.figure], milliseconds(took))
				t.figures[step.figure] = median(times[step.figure])
			}
			return nil
		})
	}
}

// skim scans the first pairs, and only counts them.
func (t *trial) skim(host, pairs int) error {
	found := 0
	err := t.rangekit.scan(host, pairs, func(_, _ []byte) error {
		found++
		return nil
	})
	if err == nil && found != pairs {
		return fmt.Errorf("found %d pairs of %d", found, pairs)
	}
	return err
}
