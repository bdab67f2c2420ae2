package metrics

import (
	"context"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/budget"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

func newIdle() *Metrics { return New("c", 1, func() Census { return Census{} }) }

// scrape returns each series under its name and the values of its own labels. A histogram gives its count.
func scrape(t *testing.T, m *Metrics) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(m)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), prefix)
			for _, label := range m.GetLabel() {
				if label.GetName() != "cluster_id" && label.GetName() != "node" {
					name += " " + label.GetValue()
				}
			}
			series[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return series
}

// wantChange checks that do raises just these series by one, and that each was there before.
func wantChange(t *testing.T, m *Metrics, do func(), raised ...string) {
	t.Helper()
	want := scrape(t, m)
	for _, name := range raised {
		if _, shown := want[name]; !shown {
			t.Errorf("%q does not exist from zero", name)
		}
		want[name]++
	}
	do()
	got := scrape(t, m)
	maps.DeleteFunc(got, func(name string, value float64) bool { return want[name] == value })
	for name, value := range got {
		t.Errorf("%q is %v, want %v", name, value, want[name])
	}
}

func TestRequestsAreCountedByOutcome(t *testing.T) {
	m := newIdle()
	for outcome, causes := range map[string][]error{
		"ok":          {nil},
		"machine":     {base.NewMachineError(base.CopyError(base.ErrUnavailable))},
		"refused":     {base.ErrSpansRanges, base.ErrTooLarge, base.ErrFenced, base.ErrIDReused},
		"overloaded":  {base.ErrOverloaded},
		"unavailable": {base.ErrStoreFailing, errs.Classify(base.ErrUnavailable, context.DeadlineExceeded)},
		"timeout":     {errors.Wrap(context.DeadlineExceeded, "reading")},
		"cancelled":   {context.Canceled},
		"unknown":     {errs.Mark(context.DeadlineExceeded, base.ErrAmbiguous)},
		"failed":      {errors.New("anything else")},
	} {
		for _, err := range causes {
			wantChange(t, m, func() { m.Served.Observe(wire.KindWrite, time.Second, err) }, "requests_total write "+outcome, "request_duration_seconds write")
		}
	}
	wantChange(t, m, func() { m.Served.Observe(wire.KindRead, 0, &base.NotLeaderError{}) }, "requests_total read redirected")
	wantChange(t, m, func() { m.Client.Observe(wire.KindReadPage, 0, nil) }, "client_requests_total read ok", "client_request_duration_seconds read")
	wantChange(t, m, func() { m.Served.Observe(wire.KindDirectory, 0, nil) })
}

func TestEventsAreCountedAndPassedOn(t *testing.T) {
	m, heard := newIdle(), 0
	events := m.Observe(base.Events{Operation: func(base.OperationEvent) { heard++ }})
	outcomes := map[string]error{
		"ok": nil, "unknown": base.ErrAmbiguous, "cancelled": base.ErrCancelled, "timeout": context.DeadlineExceeded,
		"refused": base.ErrUnsafeChange, "failed": base.ErrSnapshotFailed,
	}
	for outcome, err := range outcomes {
		wantChange(t, m, func() { events.Operation(base.OperationEvent{Kind: "merge", Err: err}) }, "changes_total merge "+outcome)
		wantChange(t, m, func() { events.Snapshot(base.SnapshotEvent{Sent: true, Bytes: 1, Err: err}) }, "snapshots_total sent "+outcome, "snapshot_bytes_total sent")
	}
	if heard != len(outcomes) {
		t.Errorf("the host heard of %d operations, want %d", heard, len(outcomes))
	}
	wantChange(t, m, func() { events.Operation(base.OperationEvent{Kind: "change", RolledBack: true}) }, "changes_total change ok", "rollbacks_total")
	wantChange(t, m, func() { events.Step(base.StepEvent{Step: "thaw"}) }, "step_duration_seconds thaw")
	syncs := m.Syncs(2)
	wantChange(t, m, func() { syncs.Journal(0) }, "sync_duration_seconds journal s2")
	wantChange(t, m, func() { syncs.Pebble(0) }, "sync_duration_seconds pebble s2")
}

func TestEachFigureOfTheCensusHasItsMetric(t *testing.T) {
	census := Census{
		Replicas: 1, Leaders: 2, Halted: 3, Stuck: 4, UnderReplicated: 5, Unavailable: 6, BehindRanges: 7, BehindReplicas: 8,
		Lag: 9 * time.Second, Unapplied: 10, CertificateExpires: 11,
		Stores: []Store{{StoreInfo: wire.StoreInfo{Store: 2, Failure: "it did not open"}}, {
			StoreInfo: wire.StoreInfo{Store: 1, Load: wire.Load{Reads: 12}, Bytes: 13, Capacity: 14, Available: 15},
			Stats: store.Stats{
				Pebble: engine.PebbleStats{DiskBytes: 16, ReadAmplification: 17, L0Sublevels: 18, CompactionDebt: 19, CacheHits: 20, CacheMisses: 21},
				Stalls: disk.Stalls{Count: 22, Time: 23 * time.Second},
				Budget: budget.Usage{Share: 0.5, Bytes: 24, Waited: 25 * time.Second},
			},
		}},
	}
	got := scrape(t, New("c", 1, func() Census { return census }))
	for name, want := range map[string]float64{
		"replicas": 1, "leaders": 2, "halted_replicas": 3, "stuck_replicas": 4, "under_replicated_ranges": 5, "unavailable_ranges": 6,
		"behind_ranges": 7, "behind_replicas": 8, "replication_lag_seconds": 9, "unapplied_entries": 10, "certificate_expiry_timestamp_seconds": 11,
		"store_up s1": 1, "store_up s2": 0, "store_load s1": 12, "store_bytes s1": 13, "disk_capacity_bytes s1": 14, "disk_available_bytes s1": 15,
		"pebble_disk_bytes s1": 16, "pebble_read_amplification s1": 17, "pebble_l0_sublevels s1": 18, "pebble_compaction_debt_bytes s1": 19,
		"pebble_cache_hits_total s1": 20, "pebble_cache_misses_total s1": 21, "pebble_write_stalls_total s1": 22, "pebble_write_stall_seconds_total s1": 23,
		"background_budget_ratio s1": 0.5, "background_bytes_total s1": 24, "background_wait_seconds_total s1": 25,
	} {
		if value, shown := got[name]; !shown || value != want {
			t.Errorf("%q is %v, want %v", name, value, want)
		}
	}
}

func TestCountingARequestDoesNotAllocate(t *testing.T) {
	m := newIdle()
	if n := testing.AllocsPerRun(100, func() { m.Served.Observe(wire.KindWrite, time.Millisecond, nil) }); n != 0 {
		t.Errorf("it allocates %v times", n)
	}
}

// BenchmarkRequest has all that is added to a request on each side, the clock included.
func BenchmarkRequest(b *testing.B) {
	m := newIdle()
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			began := time.Now()
			m.Served.Observe(wire.KindRead, time.Since(began), nil)
		}
	})
}
