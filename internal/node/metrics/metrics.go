// Package metrics turns a node's events, requests and state into Prometheus metrics.
//
// Every series exists from the start, so that a rate sees the first event. The labels take
// fixed values, or the IDs of the node's own stores.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/rangedesc"
)

const prefix = "rangekit_"

// latencyBuckets are for requests and syncs, in seconds.
var latencyBuckets = []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10}

// Metrics is one node's metrics, as one prometheus.Collector.
type Metrics struct {
	// Served counts the requests that reach the node's replicas, once for each try. Client
	// counts the calls of the node's own client, each with all its tries.
	Served, Client *Requests

	events events
	syncs  *prometheus.HistogramVec
	parts  []prometheus.Collector
}

// New returns the metrics of a node. census is called on each scrape.
func New(cluster string, node rangedesc.NodeID, census func() Census) *Metrics {
	// Hosts and scrapers often add a label named "cluster", which this must not clash with.
	f := &factory{labels: prometheus.Labels{"cluster_id": cluster, "node": node.String()}}
	m := &Metrics{
		Served: newRequests(f, "request", "requests that reached the node"),
		Client: newRequests(f, "client_request", "calls of the node's own client"),
		events: newEvents(f),
		syncs:  f.histogram("sync_duration_seconds", "How long syncs of the journal and of Pebble's log took.", latencyBuckets, "store", "log"),
	}
	m.parts = append(f.made, newCensusCollector(f.labels, census))
	return m
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, part := range m.parts {
		part.Describe(out)
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	for _, part := range m.parts {
		part.Collect(out)
	}
}

// Syncs returns the observers of a store's syncs.
func (m *Metrics) Syncs(store rangedesc.StoreID) engine.SyncObservers {
	observer := func(log string) func(time.Duration) {
		histogram := m.syncs.WithLabelValues(store.String(), log)
		return func(took time.Duration) { histogram.Observe(took.Seconds()) }
	}
	return engine.SyncObservers{Journal: observer("journal"), Pebble: observer("pebble")}
}

// factory makes vectors with a node's labels, and lists them.
type factory struct {
	labels prometheus.Labels
	made   []prometheus.Collector
}

func (f *factory) counter(name, help string, by ...string) *prometheus.CounterVec {
	v := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help, ConstLabels: f.labels}, by)
	f.made = append(f.made, v)
	return v
}

func (f *factory) histogram(name, help string, buckets []float64, by ...string) *prometheus.HistogramVec {
	v := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, ConstLabels: f.labels, Buckets: buckets}, by)
	f.made = append(f.made, v)
	return v
}
