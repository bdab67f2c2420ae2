package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/rangekit/rangekit/scatter"
)

// Dragonboat's best settings for moves, with a load or without.
var (
	manyMoves  = &tuning{rtt: 25, queues: 64, env: []string{"GOGC=50", "GODEBUG=madvdontneed=0"}}
	largeMoves = &tuning{rtt: 25, startFirst: true}
)

// moveWorkloads that move one range in quick succession have two spare hosts, so that
// no move waits for the last one's clean-up.
func moveWorkloads() []workload {
	return []workload{{
		name: "move-follower", hosts: 5, noisy: true, run: moveFollower,
		tuning: &tuning{rtt: 5},
		rows: []row{
			{figure: "p99", title: "Move a follower of a near-empty range, p99", unit: millis, times: 3, expected: [2]float64{26, 28}},
			{figure: "p50", title: "The same, p50", unit: millis, times: 3, expected: [2]float64{16, 17}},
		},
	}, {
		name: "move-many", hosts: 4, noisy: true, run: moveMany,
		tuning: manyMoves,
		rows: []row{
			{figure: "rate", title: "Move 200 ranges, 16 at a time", unit: movesPerSecond, times: 10, expected: [2]float64{80, 120}},
		},
	}, {
		name: "scatter", hosts: 6, run: scatterRanges(1000, scatter.Options{}),
		rows: []row{
			{figure: "rate", title: "Scatter 1,000 ranges from three hosts over six", unit: movesPerSecond, times: 1, versus: reference{"move-many", "rate"}},
		},
	}, {
		name: "scatter-16", hosts: 6, run: scatterRanges(1000, scatter.Options{Concurrency: 16}),
		rows: []row{
			{figure: "rate", title: "The same, held to 16 at a time", unit: movesPerSecond, versus: reference{"move-many", "rate"}},
		},
	}, {
		name: "move-large", hosts: 4, slow: true, run: moveLarge(kibValues(256)),
		tuning: largeMoves,
		rows: []row{
			{figure: "speed", title: "Move a 256 MiB range of 1 KiB random values", unit: mibPerSecond, times: 2, expected: [2]float64{120, 240}},
		},
	}, {
		name: "move-small-pairs", hosts: 4, slow: true, run: moveLarge(smallPairs),
		rows: []row{
			{figure: "speed", title: "Move a range of 3,000,000 pairs of 16 B", unit: mibPerSecond, times: 0.4, versus: reference{"move-large", "speed"}},
		},
	}, {
		name: "move-leader", hosts: 5, slow: true, crawlsBelow: 8, run: moveLeader,
		tuning: &tuning{rtt: 5, resendAfter: 100 * time.Millisecond},
		rows: []row{
			{figure: "longest", title: "Longest write as the leader moves 60 times under 16 writers (1,000 keys), none failed", unit: millis, times: 20, expected: [2]float64{900, 1100}},
		},
	}}
}

// nearEmpty is ranges of ten small pairs each.
func nearEmpty(ranges int) shape { return shape{ranges: ranges, keys: 10 * ranges, valueBytes: 128} }

// kibValues is one range with so many MiB of 1 KiB values.
func kibValues(mebibytes int) shape { return shape{ranges: 1, keys: mebibytes * kib, valueBytes: kib} }

// smallPairs is one range in which each key and its value come to 16 bytes.
var smallPairs = shape{ranges: 1, keys: 3_000_000, valueBytes: 16 - keyBytes}

// move moves a replica of the range with this index.
func (t *trial) move(r int, which role) error { return t.Move(keyOf(t.data.first(r)), which) }

func moveFollower(t *trial) error {
	if err := t.preload(nearEmpty(1)); err != nil {
		return err
	}
	return t.measure(func() error {
		var times []float64
		for range t.scale(300, 10) {
			took, err := timed(func() error { return t.move(0, follower) })
			if err != nil {
				return err
			}
			times = append(times, milliseconds(took))
		}
		t.figures["p50"], t.figures["p99"] = median(times), quantile(times, 0.99)
		return nil
	})
}

func moveMany(t *trial) error {
	if err := t.preload(nearEmpty(t.scale(200, 32))); err != nil {
		return err
	}
	return t.measure(t.moveEach)
}

// moveEach moves a follower of every range, and records the rate.
func (t *trial) moveEach() error {
	took, err := timed(func() error {
		return each(t.data.ranges, 16, func(_ *client, r int) error { return t.move(r, follower) })
	})
	t.figures["rate"] = float64(t.data.ranges) / took.Seconds()
	return err
}

func scatterRanges(ranges int, o scatter.Options) func(*trial) error {
	return func(t *trial) error {
		if err := t.preload(nearEmpty(t.scale(ranges, ranges/50))); err != nil {
			return err
		} else if err := t.Sleep(); err != nil { // Just after the preload, the scatter would be paced.
			return err
		}
		return t.measure(func() error { return t.scatter(o) })
	}
}

// scatter records the rate at which replicas changed stores, as one does in each move
// of the other workloads. Changes of leader come on top.
func (t *trial) scatter(o scatter.Options) error {
	began := time.Now()
	report, err := t.rangekit.client(0).Scatter(background, everything, o)
	if err != nil {
		return err
	}
	moved := 0
	for _, r := range report.Ranges {
		moved += len(r.Before.ChangesTo(r.After.Placement(0))) / 2
	}
	if moved == 0 {
		return errors.New("the scatter found nothing to move")
	}
	t.figures["rate"] = float64(moved) / time.Since(began).Seconds()
	return nil
}

// preloadLarge is preload for much data, and waits for the disks to catch up.
func (t *trial) preloadLarge(s shape) error {
	s.keys = t.scale(s.keys, s.keys/64)
	defer awaitCalm()
	return t.preload(s)
}

// moveLarge records the speed of the first of three moves, their median, and the most
// heap that one took.
func moveLarge(s shape) func(*trial) error {
	return func(t *trial) error {
		if err := t.preloadLarge(s); err != nil {
			return err
		}
		return t.measure(func() error {
			var speeds []float64
			for i := range 3 {
				var took time.Duration
				extra, err := extraHeap(heapBytes, func() (err error) {
					took, err = timed(func() error { return t.move(0, follower) })
					return err
				})
				if err != nil {
					return fmt.Errorf("move %d: %w", i+1, err)
				}
				speeds = append(speeds, t.data.mebibytes()/took.Seconds())
				t.figures["heap"] = max(t.figures["heap"], extra/mib)
				awaitCalm()
			}
			t.figures["first"], t.figures["speed"] = speeds[0], median(speeds)
			return nil
		})
	}
}

// moveLargeHeld adds to moveLarge the heap that a move holds on to. The collector
// lets garbage grow with the whole process's heap, so for this one it runs all the time.
func moveLargeHeld(s shape) func(*trial) error {
	return func(t *trial) error {
		if err := moveLarge(s)(t); err != nil {
			return err
		}
		held, err := extraHeap(heldHeapBytes, func() error { return t.move(0, follower) })
		t.figures["held"] = held / mib
		return err
	}
}

// moveLeader has few keys, so that its last moves carry no more than its first.
func moveLeader(t *trial) error {
	if err := t.preload(shape{ranges: 1, keys: 1000, valueBytes: 128}); err != nil {
		return err
	}
	return t.measure(func() error {
		served, err := t.under(load{clients: 16, do: t.write}, func() error {
			return each(t.scale(60, 6), 1, func(*client, int) error { return t.move(0, leader) })
		})
		t.figures["longest"] = quantile(served.latencies, 1)
		return err
	})
}
