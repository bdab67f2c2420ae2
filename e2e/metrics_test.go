package e2e_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/internal/storage/engine"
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
				if label.GetName() != "node" && label.GetName() != "cluster_id" {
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

// startMetered starts a cluster of one node for each of registerers.
func startMetered(t *testing.T, registerers ...prometheus.Registerer) *testCluster {
	t.Helper()
	c := &testCluster{t: t}
	for _, r := range registerers {
		o := options(t, 1)
		o.Registerer = r
		c.add(o)
	}
	return c
}

// awaitMetrics waits until each of the series is above zero.
func awaitMetrics(t *testing.T, registry *prometheus.Registry, names ...string) {
	t.Helper()
	ctx := within(t, time.Minute)
	for _, name := range names {
		for scrape(t, registry)[name] <= 0 {
			if ctx.Err() != nil {
				t.Fatalf("%q is not above zero", name)
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func TestMetricsFollowRequestsInSeriesThatExistFromTheStart(t *testing.T) {
	t.Parallel()
	ctx, registry := t.Context(), prometheus.NewPedanticRegistry()
	c := startMetered(t, registry, registry)
	atStart := scrape(t, registry)

	put(t, c.nodes[0].Client, "a", "1")
	wantValue(t, c.dial(), "a", "1")
	wantError(t, errOf(c.nodes[1].Write(ctx, request("a", "!"))), errNoCredit)
	got := scrape(t, registry)
	for name, want := range map[string]float64{
		"requests_total write ok": 1, "requests_total write machine": 1, "requests_total read ok": 1,
		"client_requests_total write ok": 1, "client_requests_total write machine": 1, "client_requests_total read ok": 0,
		"client_request_duration_seconds write": 2, "store_up s1": 1, "store_up s2": 1,
	} {
		if got[name] != want {
			t.Errorf("%q is %v, want %v", name, got[name], want)
		}
	}
	awaitMetrics(t, registry, "sync_duration_seconds journal s1", "store_load s1", "store_bytes s1", "pebble_disk_bytes s1", "disk_available_bytes s1")

	check(t, c.nodes[0].Split(ctx, []byte("m")))
	place(t, c.nodes[0].Client, "m", 2)
	check(t, c.nodes[0].Merge(ctx, []byte("a")))
	awaitMetrics(t, registry, "step_duration_seconds commit", "sync_duration_seconds pebble s1")
	for name := range scrape(t, registry) {
		if _, shown := atStart[name]; !shown {
			t.Errorf("%q did not exist at the start", name)
		}
	}
}

func TestClustersShareARegistryUntilTheyClose(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	a, b := startMetered(t, registry), startMetered(t, registry)
	wantReplicas := func(want float64) {
		t.Helper()
		if got := scrape(t, registry)["replicas"]; got != want {
			t.Errorf("got %v replicas, want %v", got, want)
		}
	}
	wantReplicas(2)
	a.stop(0)
	wantReplicas(1)
	a.restart(0)
	wantReplicas(2)
	a.stop(0)
	b.stop(0)
	if left := scrape(t, registry); len(left) > 0 {
		t.Errorf("Close left %v", left)
	}
	// A host may tell its clusters apart by a label of its own.
	startMetered(t, prometheus.WrapRegistererWith(prometheus.Labels{"cluster": "a"}, prometheus.NewRegistry()))
}

func TestDocsNameExactlyTheMetricsThatAreExported(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	startMetered(t, registry)
	families, err := registry.Gather()
	check(t, err)
	named := func(file string) []string {
		text, err := os.ReadFile(file)
		check(t, err)
		return regexp.MustCompile(`rangekit_\w+`).FindAllString(string(text), -1)
	}
	documented := named("../docs/monitoring.md")
	exported := map[string]bool{}
	for _, family := range families {
		name := family.GetName()
		exported[name] = true
		for _, suffix := range []string{"_bucket", "_count", "_sum"} {
			exported[name+suffix] = family.GetMetric()[0].GetHistogram() != nil
		}
		if !slices.Contains(documented, name) {
			t.Errorf("%s is not documented", name)
		}
	}
	for _, name := range append(named("../docs/alerts.yml"), documented...) {
		if !exported[name] {
			t.Errorf("%s is not exported", name)
		}
	}
}

// heldMachine holds each Apply until release is closed.
type heldMachine struct {
	testMachine
	release <-chan struct{}
}

func (m heldMachine) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	<-m.release
	return m.testMachine.Apply(rw, cmd)
}

func TestMetricsShowAFollowerThatLags(t *testing.T) {
	t.Parallel()
	registry, release := prometheus.NewPedanticRegistry(), make(chan struct{})
	defer close(release)
	c := &testCluster{t: t}
	for _, machine := range []rangekit.StateMachine{testMachine{}, testMachine{}, heldMachine{release: release}} {
		o := options(t, 1)
		o.Machine, o.MachineName, o.Registerer = machine, "test", registry
		c.add(o)
	}
	place(t, c.nodes[0].Client, "a", 1, 2, 3)
	put(t, c.nodes[0].Client, "a", "1")
	awaitMetrics(t, registry, "unapplied_entries", "replication_lag_seconds", "behind_replicas", "behind_ranges", "stuck_replicas")
}

func TestScrapeAnswersWhileTheDiskHangs(t *testing.T) {
	t.Parallel()
	var hanging atomic.Bool
	hung, release := make(chan struct{}), make(chan struct{})
	noteHung := sync.OnceFunc(func() { close(hung) })
	var inner *node.Node
	env := node.Env{Opened: func(n *node.Node) { inner = n }}
	// Pebble gives no metrics while it syncs its manifest.
	env.FS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if hanging.Load() && strings.Contains(op.Path, "MANIFEST") {
			noteHung()
			<-release
		}
		return nil
	}))
	registry, o := prometheus.NewPedanticRegistry(), options(t, 1)
	o.Registerer = registry
	check(t, rangekit.Init(o.Dirs[0]))
	n, err := rangekit.Open(node.WithEnv(t.Context(), env), o)
	check(t, err)
	t.Cleanup(func() { check(t, n.Close()) })
	put(t, n.Client, "a", "1")
	awaitMetrics(t, registry, "pebble_disk_bytes s1")

	var flush sync.WaitGroup
	defer flush.Wait()
	endHang := sync.OnceFunc(func() { close(release) })
	defer endHang()
	hanging.Store(true)
	flush.Go(func() { _ = inner.Stores[0].Use((*engine.Engine).FlushMemTable) }) // Close would report a failure.
	<-hung
	limit := time.AfterFunc(30*time.Second, endHang)
	got := scrape(t, registry)
	if !limit.Stop() || got["pebble_disk_bytes s1"] == 0 {
		t.Errorf("the scrape waited for the disk, or lost the last figures: %v", got["pebble_disk_bytes s1"])
	}
}
