package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

// Census is a node's state at a scrape. Each range that is in trouble is counted by
// one node, so those counts can be summed over the cluster.
type Census struct {
	Replicas, Leaders, Halted, Stuck int
	UnderReplicated, Unavailable     int
	BehindRanges, BehindReplicas     int           // Among the ranges that the node leads.
	Lag                              time.Duration // The greatest of any live follower of those.
	Unapplied                        uint64
	CertificateExpires               int64 // In Unix seconds, or zero.
	Stores                           []Store
}

// Store is one store's part of a Census. Stats is zero if the store did not open.
type Store struct {
	wire.StoreInfo
	store.Stats
}

// reading is a metric whose value is read from a T at each scrape.
type reading[T any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(T) float64
}

// readings is the metrics that are read from one T.
type readings[T any] struct {
	labels prometheus.Labels
	by     []string
	all    []reading[T]
}

func (r *readings[T]) add(kind prometheus.ValueType, name, help string, value func(T) float64) {
	r.all = append(r.all, reading[T]{prometheus.NewDesc(prefix+name, help, r.by, r.labels), kind, value})
}

func (r *readings[T]) gauge(name, help string, value func(T) float64) {
	r.add(prometheus.GaugeValue, name, help, value)
}

func (r *readings[T]) counter(name, help string, value func(T) float64) {
	r.add(prometheus.CounterValue, name, help, value)
}

func (r *readings[T]) describe(out chan<- *prometheus.Desc) {
	for _, m := range r.all {
		out <- m.desc
	}
}

func (r *readings[T]) collect(out chan<- prometheus.Metric, from T, labelValues ...string) {
	for _, m := range r.all {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(from), labelValues...)
	}
}

// censusCollector takes one census for each scrape.
type censusCollector struct {
	take  func() Census
	node  *readings[Census]
	store *readings[Store]
}

func newCensusCollector(labels prometheus.Labels, take func() Census) censusCollector {
	return censusCollector{take: take, node: nodeReadings(labels), store: storeReadings(labels)}
}

func (c censusCollector) Describe(out chan<- *prometheus.Desc) {
	c.node.describe(out)
	c.store.describe(out)
}

func (c censusCollector) Collect(out chan<- prometheus.Metric) {
	census := c.take()
	c.node.collect(out, census)
	for _, s := range census.Stores {
		c.store.collect(out, s, s.Store.String())
	}
}

func nodeReadings(labels prometheus.Labels) *readings[Census] {
	r := &readings[Census]{labels: labels}
	r.gauge("replicas", "Replicas on the node.",
		func(c Census) float64 { return float64(c.Replicas) })
	r.gauge("leaders", "Ranges that the node leads.",
		func(c Census) float64 { return float64(c.Leaders) })
	r.gauge("halted_replicas", "Replicas on the node that have halted.",
		func(c Census) float64 { return float64(c.Halted) })
	r.gauge("stuck_replicas", "Replicas on the node whose Apply, Query or writes do not return.",
		func(c Census) float64 { return float64(c.Stuck) })
	r.gauge("under_replicated_ranges", "Ranges with fewer live voters than the policy wants.",
		func(c Census) float64 { return float64(c.UnderReplicated) })
	r.gauge("unavailable_ranges", "Ranges with no live quorum, or with a leader that cannot serve.",
		func(c Census) float64 { return float64(c.Unavailable) })
	r.gauge("behind_ranges", "Ranges that the node leads with a live replica that is behind.",
		func(c Census) float64 { return float64(c.BehindRanges) })
	r.gauge("behind_replicas", "Live replicas that are behind, in the ranges that the node leads.",
		func(c Census) float64 { return float64(c.BehindReplicas) })
	r.gauge("replication_lag_seconds", "The greatest lag of a live follower, in the ranges that the node leads.",
		func(c Census) float64 { return c.Lag.Seconds() })
	r.gauge("unapplied_entries", "Committed entries that the node's replicas have yet to apply.",
		func(c Census) float64 { return float64(c.Unapplied) })
	r.gauge("certificate_expiry_timestamp_seconds", "When the node's certificate expires, or zero.",
		func(c Census) float64 { return float64(c.CertificateExpires) })
	return r
}

func storeReadings(labels prometheus.Labels) *readings[Store] {
	r := &readings[Store]{labels: labels, by: []string{"store"}}
	r.gauge("store_up", "One, or zero if the store has failed, has stalled or did not open.", func(s Store) float64 {
		if s.Failure != "" {
			return 0
		}
		return 1
	})
	r.gauge("store_load", "The cost of the store's requests each second. A small read costs one.",
		func(s Store) float64 { return s.Load.Cost() })
	r.gauge("store_bytes", "Bytes of keys and values in the store's replicas.",
		func(s Store) float64 { return float64(s.Bytes) })
	r.gauge("disk_capacity_bytes", "The size of the store's file system, or zero if that is unknown.",
		func(s Store) float64 { return float64(s.Capacity) })
	r.gauge("disk_available_bytes", "The free space of the store's file system.",
		func(s Store) float64 { return float64(s.Available) })

	r.gauge("pebble_disk_bytes", "The size of Pebble's files.",
		func(s Store) float64 { return float64(s.Pebble.DiskBytes) })
	r.gauge("pebble_read_amplification", "The most tables that a read of one key may look in.",
		func(s Store) float64 { return float64(s.Pebble.ReadAmplification) })
	r.gauge("pebble_l0_sublevels", "The depth of level 0.",
		func(s Store) float64 { return float64(s.Pebble.L0Sublevels) })
	r.gauge("pebble_compaction_debt_bytes", "About how much Pebble has yet to compact.",
		func(s Store) float64 { return float64(s.Pebble.CompactionDebt) })
	r.counter("pebble_cache_hits_total", "Blocks that were found in the cache.",
		func(s Store) float64 { return float64(s.Pebble.CacheHits) })
	r.counter("pebble_cache_misses_total", "Blocks that were not in the cache.",
		func(s Store) float64 { return float64(s.Pebble.CacheMisses) })
	r.counter("pebble_write_stalls_total", "Times that writes began to wait for flushes or compactions.",
		func(s Store) float64 { return float64(s.Stalls.Count) })
	r.counter("pebble_write_stall_seconds_total", "How long writes have waited for flushes or compactions.",
		func(s Store) float64 { return s.Stalls.Time.Seconds() })

	r.gauge("background_budget_ratio", "The budget for background work, as a share of the most that it can be.",
		func(s Store) float64 { return s.Budget.Share })
	r.counter("background_bytes_total", "Bytes that background work has drawn from the budget.",
		func(s Store) float64 { return float64(s.Budget.Bytes) })
	r.counter("background_wait_seconds_total", "How long background work has waited for the budget, summed over its tasks.",
		func(s Store) float64 { return s.Budget.Waited.Seconds() })
	return r
}
