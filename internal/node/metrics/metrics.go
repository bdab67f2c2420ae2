// Package metrics turns a node's events into Prometheus metrics.
package metrics

import (
	"context"

	"github.com/cockroachdb/errors"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
)

// Census counts a node's replicas. Each range that is in trouble is counted by
// one node, so those counts can be summed over the cluster.
type Census struct {
	Replicas, Leaders, Halted    int
	UnderReplicated, Unavailable int
	Stuck, Behind                int
	CertificateExpires           int // In Unix seconds, or zero.
}

// Metrics is one node's metrics, as one prometheus.Collector.
type Metrics struct {
	census func() Census

	operations, rollbacks, snapshots, snapshotBytes *prometheus.CounterVec
	steps                                           *prometheus.HistogramVec
	gauges                                          []gauge
}

type gauge struct {
	desc  *prometheus.Desc
	value func(Census) int
}

// New returns the metrics of a node. census is called on each scrape.
func New(node rangedesc.NodeID, census func() Census) *Metrics {
	labels := prometheus.Labels{"node": node.String()}
	counter := func(name, help string, by ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "rangekit", Name: name, Help: help, ConstLabels: labels}, by)
	}
	count := func(name, help string, value func(Census) int) gauge {
		return gauge{prometheus.NewDesc("rangekit_"+name, help, nil, labels), value}
	}
	return &Metrics{
		census:        census,
		operations:    counter("changes_total", "Operations that ended on ranges that the node led.", "kind", "outcome"),
		rollbacks:     counter("rollbacks_total", "Changes that added learners and then failed."),
		snapshots:     counter("snapshots_total", "Snapshots that ended.", "direction", "outcome"),
		snapshotBytes: counter("snapshot_bytes_total", "Bytes of keys and values in snapshots.", "direction"),
		steps: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: "rangekit", Name: "step_duration_seconds", Help: "How long the steps of operations took.",
			ConstLabels: labels, Buckets: prometheus.ExponentialBuckets(0.00025, 4, 11),
		}, []string{"step"}),
		gauges: []gauge{
			count("replicas", "Replicas on the node.", func(c Census) int { return c.Replicas }),
			count("leaders", "Ranges that the node leads.", func(c Census) int { return c.Leaders }),
			count("halted_replicas", "Replicas on the node that have halted.", func(c Census) int { return c.Halted }),
			count("stuck_replicas", "Replicas on the node whose Apply, Query or writes do not return.", func(c Census) int { return c.Stuck }),
			count("behind_ranges", "Ranges that the node leads with a live replica that is behind.", func(c Census) int { return c.Behind }),
			count("certificate_expiry_timestamp_seconds", "When the node's certificate expires, or zero.", func(c Census) int { return c.CertificateExpires }),
			count("under_replicated_ranges", "Ranges with fewer live voters than the policy wants.", func(c Census) int { return c.UnderReplicated }),
			count("unavailable_ranges", "Ranges with no live quorum, or with a leader that cannot serve.", func(c Census) int { return c.Unavailable }),
		},
	}
}

func (m *Metrics) vectors() []prometheus.Collector {
	return []prometheus.Collector{m.operations, m.rollbacks, m.snapshots, m.snapshotBytes, m.steps}
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, v := range m.vectors() {
		v.Describe(out)
	}
	for _, g := range m.gauges {
		out <- g.desc
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	m.rollbacks.WithLabelValues() // So that it shows from zero.
	for _, v := range m.vectors() {
		v.Collect(out)
	}
	census := m.census()
	for _, g := range m.gauges {
		out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, float64(g.value(census)))
	}
}

// Observe returns callbacks that count each event and pass it on to next.
func (m *Metrics) Observe(next base.Events) base.Events {
	return base.Events{
		Step: func(e base.StepEvent) {
			m.steps.WithLabelValues(e.Step).Observe(e.Duration.Seconds())
			base.Emit(next.Step, e)
		},
		Operation: func(e base.OperationEvent) {
			m.operations.WithLabelValues(e.Kind, outcome(e.Err)).Inc()
			if e.RolledBack {
				m.rollbacks.WithLabelValues().Inc()
			}
			base.Emit(next.Operation, e)
		},
		Snapshot: func(e base.SnapshotEvent) {
			direction := "received"
			if e.Sent {
				direction = "sent"
			}
			m.snapshots.WithLabelValues(direction, outcome(e.Err)).Inc()
			m.snapshotBytes.WithLabelValues(direction).Add(float64(e.Bytes))
			base.Emit(next.Snapshot, e)
		},
		Halt: next.Halt,
	}
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, base.ErrAmbiguous):
		return "unknown"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.IsAny(err, base.ErrInvalidChange, base.ErrUnsafeChange, base.ErrDescriptorChanged, base.ErrBusy):
		return "refused"
	default:
		return "failed"
	}
}
