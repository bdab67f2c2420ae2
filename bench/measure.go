package main

import (
	"errors"
	"io"
	"math"
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"runtime/trace"
	"slices"
	"syscall"
	"time"
)

// profiles are the files to write, or empty.
type profiles struct{ CPU, Memory, Trace string }

// measure runs a workload's measured phase, which is all that the profiles cover.
func (t *trial) measure(phase func() error) error {
	phase = profiled(t.Profiles.CPU, phase, func(w io.Writer, phase func() error) error {
		if err := pprof.StartCPUProfile(w); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
		return phase()
	})
	phase = profiled(t.Profiles.Trace, phase, func(w io.Writer, phase func() error) error {
		if err := trace.Start(w); err != nil {
			return err
		}
		defer trace.Stop()
		return phase()
	})
	phase = profiled(t.Profiles.Memory, phase, func(w io.Writer, phase func() error) error {
		runtime.MemProfileRate = 64 * kib
		err := phase()
		runtime.GC() // The profile is as of the last collection.
		return errors.Join(err, pprof.Lookup("allocs").WriteTo(w, 0))
	})
	runtime.GC() // The set-up's garbage is not the phase's to collect.
	return phase()
}

// profiled returns phase wrapped in a profiler that writes to path, if there is one.
func profiled(path string, phase func() error, profiler func(io.Writer, func() error) error) func() error {
	if path == "" {
		return phase
	}
	return func() error {
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		return errors.Join(profiler(f, phase), f.Close())
	}
}

func timed(work func() error) (time.Duration, error) {
	began := time.Now()
	err := work()
	return time.Since(began), err
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// quantile returns the lowest sample that a share q of them do not exceed, or zero
// if there are none.
func quantile(samples []float64, q float64) float64 {
	if len(samples) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(q*float64(len(samples))))-1]
}

func median(samples []float64) float64 { return quantile(samples, 0.5) }

// cpuPercent waits for a while, and returns how much of a core the process used.
func cpuPercent(over time.Duration) float64 {
	used := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on bad arguments.
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	began, before := time.Now(), used()
	time.Sleep(over)
	return 100 * float64(used()-before) / float64(time.Since(began))
}

// awaitCalm gives flushes and compactions up to half a minute to end.
func awaitCalm() {
	for range 300 {
		if cpuPercent(100*time.Millisecond) < 15 {
			return
		}
	}
}

// heapBytes counts the objects in the Go heap, garbage included.
func heapBytes() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// heldHeapBytes leaves the garbage out, but not what pools keep.
func heldHeapBytes() float64 {
	runtime.GC()
	return heapBytes()
}

func liveHeapBytes() float64 {
	runtime.GC() // Pools keep their contents through one.
	return heldHeapBytes()
}

// extraHeap returns how far the Go heap, by this gauge, rose above what was live before work.
func extraHeap(gauge func() float64, work func() error) (bytes float64, err error) {
	before := liveHeapBytes()
	done := make(chan error, 1)
	go func() { done <- work() }()
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case <-tick:
			bytes = max(bytes, gauge()-before)
		case err := <-done:
			return max(bytes, gauge()-before), err
		}
	}
}
