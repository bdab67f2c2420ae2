package main

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/exp/trace"
)

func goroutineWorkloads() []workload {
	return []workload{{
		name: "busiest-goroutine", hosts: 3, slow: true, procs: 16, run: busiestGoroutine,
		rows: []row{
			{figure: "share", title: "Largest share of a store's CPU in one goroutine, in writes to 64 ranges", unit: percent, limit: 15},
		},
	}}
}

// busiestGoroutine runs the CPU profiler and the execution tracer together, so that the
// trace has each CPU sample with its goroutine. Unlike the trace's own running times,
// samples leave out the time that a thread waits for a core.
//
// The stores share the process and their leaders are spread evenly, so a store's CPU is
// taken to be a third of all samples, those of the benchmark's own code aside.
func busiestGoroutine(t *trial) error {
	t.Profiles.CPU = cmp.Or(t.Profiles.CPU, "cpu.prof")
	t.Profiles.Trace = cmp.Or(t.Profiles.Trace, "trace.out")
	if err := writes(64, 256, 2*window)(t); err != nil {
		return err
	}
	f, err := os.Open(t.Profiles.Trace)
	if err != nil {
		return err
	}
	busiest, total, err := countSamples(bufio.NewReader(f))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if total == 0 {
		return errors.New("the trace has no CPU samples")
	}
	t.figures["share"] = 100 * float64(busiest) / (float64(total) / voters)
	return nil
}

// countSamples returns how many CPU samples a trace has of its busiest goroutine, and in all.
func countSamples(from io.Reader) (busiest, total int, err error) {
	events, err := trace.NewReader(from)
	if err != nil {
		return 0, 0, err
	}
	samples := map[trace.GoID]int{}
	for {
		e, err := events.ReadEvent()
		if errors.Is(err, io.EOF) {
			return busiest, total, nil
		} else if err != nil {
			return 0, 0, err
		}
		if e.Kind() != trace.EventStackSample || ofBenchmark(e.Stack()) {
			continue
		}
		total++
		if id := e.Goroutine(); id > 0 { // Otherwise it is of the scheduler.
			samples[id]++
			busiest = max(busiest, samples[id])
		}
	}
}

// ofBenchmark reports whether a stack is of the load or the profilers, outside any call of rangekit.
func ofBenchmark(stack trace.Stack) bool {
	for frame := range stack.Frames() { // Innermost first.
		if strings.HasPrefix(frame.Func, "github.com/rangekit/rangekit") {
			return false
		}
		for _, own := range []string{"main.", "runtime/pprof.", "runtime/trace."} {
			if strings.HasPrefix(frame.Func, own) {
				return true
			}
		}
	}
	return false
}
