package main

import (
	"runtime"
	"runtime/debug"
	"time"
)

func rangeWorkloads() []workload {
	return []workload{{
		name: "create", hosts: 3, run: createRanges,
		tuning: &tuning{rtt: 100},
		rows: []row{
			{figure: "time", title: "Create 1,000 ranges, each serving a write", unit: seconds, times: 10, expected: [2]float64{5.5, 6.8}},
		},
	}, {
		name: "idle", hosts: 3, slow: true, run: idleRanges(1000),
		tuning: &tuning{rtt: 100, quiesce: true},
		rows: []row{
			{figure: "cpu", title: "CPU of 1,000 idle ranges", unit: ofACore, times: 15, expected: [2]float64{18, 18}},
		},
	}}
}

// oneKeyEach is ranges with room for one small pair each.
func oneKeyEach(ranges int) shape { return shape{ranges: ranges, keys: ranges, valueBytes: 128} }

func createRanges(t *trial) error {
	s := oneKeyEach(t.scale(1000, 30))
	return t.measure(func() error {
		took, err := timed(func() error { return t.fill(s) })
		t.figures["time"] = took.Seconds()
		return err
	})
}

// idleRanges also records what each replica adds to the heap, and the goroutines.
func idleRanges(ranges int) func(*trial) error {
	return func(t *trial) error {
		ranges := t.scale(ranges, ranges/50)
		empty := liveHeapBytes()
		if err := t.preload(oneKeyEach(ranges)); err != nil {
			return err
		}
		if err := t.Sleep(); err != nil {
			return err
		}
		t.figures["heap"] = (liveHeapBytes() - empty) / float64(voters*ranges) / kib
		t.figures["goroutines"] = float64(runtime.NumGoroutine())
		return t.measure(func() error {
			debug.FreeOSMemory() // Or the runtime would be doing that for the set-up, a little at a time.
			var shares []float64
			for range t.scale(5, 1) {
				shares = append(shares, cpuPercent(time.Second))
			}
			t.figures["cpu"] = median(shares)
			return nil
		})
	}
}

// restartRanges times from opening the closed nodes until each range has served a write.
func restartRanges(t *trial) error {
	ranges := t.scale(10_000, 200)
	if err := t.preload(oneKeyEach(ranges)); err != nil {
		return err
	}
	if err := t.Close(); err != nil {
		return err
	}
	return t.measure(func() error {
		began := time.Now()
		if err := t.rangekit.start(); err != nil {
			return err
		}
		err := each(ranges, 256, t.write)
		t.figures["time"] = time.Since(began).Seconds()
		return err
	})
}
