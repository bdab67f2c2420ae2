package main

import (
	"flag"
	"math"
	"os"
	"testing"
)

// TestMain lets the test's binary stand in for the program, as the child that runs a job.
func TestMain(m *testing.M) {
	if _, isChild := os.LookupEnv(jobVariable); isChild {
		main()
		return
	}
	os.Exit(m.Run())
}

// These cover each way of running and of measuring. etcd's own side is left out, as it
// takes minutes to build.
func TestQuickRunsRecordEveryRow(t *testing.T) {
	for _, args := range [][]string{
		{"-run", "^(mixed-1|loaded-move-half-peak|loaded-scatter|flood-random|disk-source|busiest-goroutine)$"},
		{"-run", "^long/(split-five|repair|disk-deleted)$"},
		{"-run", "^features/(bulk-16B/dialled|calls-10/embedded|loaded-export)$"},
		{"-run", "^etcd/(zipfian-50|watch-latency)$", "-side", "rangekit"},
	} {
		p, err := parse(flag.NewFlagSet("", flag.ContinueOnError), append(args, "-quick", "-dir", t.TempDir()))
		if err != nil {
			t.Fatal(err)
		}
		got, err := p.run(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for _, w := range p.workloads {
			for _, s := range p.sidesOf(w) {
				for _, r := range w.rows {
					if math.IsNaN(got.median(got.best(w, s), r.figure)) {
						t.Errorf("%s, %s: no figure %q", w.name, s, r.figure)
					}
				}
			}
		}
	}
}
