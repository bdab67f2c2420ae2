package e2e_test

import (
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// scrape sums each metric over the nodes, under its name and other label values.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	sums := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "rangekit_")
			for _, label := range m.GetLabel() {
				if label.GetName() != "node" {
					name += " " + label.GetValue()
				}
			}
			sums[name] += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return sums
}

func TestMetricsAndEvents(t *testing.T) {
	t.Parallel()
	ctx, registry := t.Context(), prometheus.NewPedanticRegistry()
	var operations atomic.Int32
	var nodes []*rangekit.Node
	for i := range 2 {
		o := rangekit.Options{
			Dirs: []string{filepath.Join(t.TempDir(), "store")}, Machine: kv.Machine{}, Manual: true, Registerer: registry,
			Events: rangekit.Events{Operation: func(rangekit.OperationEvent) { operations.Add(1) }},
		}
		var err error
		if i == 0 {
			err = rangekit.Init(o.Dirs[0])
		} else {
			o.Join = []string{nodes[0].Addr()}
		}
		n, openErr := rangekit.Open(ctx, o)
		if err = errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = n.Close() })
		nodes = append(nodes, n)
	}
	expect := func(want map[string]float64) {
		t.Helper()
		got := scrape(t, registry)
		for name, value := range want {
			if sum, shown := got[name]; !shown || sum != value {
				t.Errorf("%s is %v, want %v, in %v", name, sum, value, got)
			}
		}
	}

	err := errors.Join(
		kv.New(nodes[0].Client).Put(ctx, []byte("key"), []byte("value")),
		nodes[0].Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2}}),
	)
	if err != nil {
		t.Fatal(err)
	}
	if err := nodes[0].Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{9}}); !errors.Is(err, rangekit.ErrInvalidChange) {
		t.Fatal(err)
	}
	expect(map[string]float64{
		"changes_total relocate ok": 1, "changes_total relocate refused": 1, "rollbacks_total": 0, "step_duration_seconds fill": 1,
		"snapshots_total sent ok": 1, "snapshot_bytes_total sent": 8, "snapshot_bytes_total received": 8,
		"replicas": 2, "leaders": 1, "under_replicated_ranges": 1, "unavailable_ranges": 0,
	})
	if n := operations.Load(); n != 2 {
		t.Errorf("the host heard of %d operations, want 2", n)
	}

	if err := nodes[1].Close(); err != nil {
		t.Fatal(err)
	}
	// This fails only once the node knows that its peer has gone.
	if _, err := nodes[0].Ranges(ctx, rangedesc.Span{}); !errors.Is(err, rangekit.ErrUnavailable) {
		t.Fatal(err)
	}
	expect(map[string]float64{"replicas": 1, "unavailable_ranges": 1})
}
