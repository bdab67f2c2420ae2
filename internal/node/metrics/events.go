package metrics

import (
	"context"

	"github.com/cockroachdb/errors"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/base"
)

// The values of the labels of operations and snapshots.
var (
	operationKinds = []string{"change", "relocate", "transfer", "split", "merge", "clean-up"}
	eventOutcomes  = []string{"ok", "unknown", "cancelled", "timeout", "refused", "failed"}
	directions     = []string{"sent", "received"}
	steps          = []string{
		"check", "add", "fill", "swap", "hand-over", "leave", "remove", "split",
		"collocate", "begin", "freeze", "await", "commit", "abort", "thaw", "clear",
	}
)

// events counts operations and snapshots. They are rare enough to look their labels up.
type events struct {
	operations, snapshots, snapshotBytes *prometheus.CounterVec
	rollbacks                            prometheus.Counter
	steps                                *prometheus.HistogramVec
}

func newEvents(f *factory) events {
	e := events{
		operations:    f.counter("changes_total", "Operations that ended on ranges that the node led.", "kind", "outcome"),
		rollbacks:     f.counter("rollbacks_total", "Changes that added learners and then failed.").WithLabelValues(),
		snapshots:     f.counter("snapshots_total", "Snapshots that ended.", "direction", "outcome"),
		snapshotBytes: f.counter("snapshot_bytes_total", "Bytes of keys and values in snapshots.", "direction"),
		steps:         f.histogram("step_duration_seconds", "How long the steps of operations took.", prometheus.ExponentialBuckets(0.00025, 4, 11), "step"),
	}
	for _, outcome := range eventOutcomes {
		for _, kind := range operationKinds {
			e.operations.WithLabelValues(kind, outcome)
		}
		for _, direction := range directions {
			e.snapshots.WithLabelValues(direction, outcome)
		}
	}
	for _, direction := range directions {
		e.snapshotBytes.WithLabelValues(direction)
	}
	for _, step := range steps {
		e.steps.WithLabelValues(step)
	}
	return e
}

// Observe returns callbacks that count each event and pass it on to next.
func (m *Metrics) Observe(next base.Events) base.Events {
	return base.Events{
		Step: func(e base.StepEvent) {
			m.events.steps.WithLabelValues(e.Step).Observe(e.Duration.Seconds())
			base.Emit(next.Step, e)
		},
		Operation: func(e base.OperationEvent) {
			m.events.operations.WithLabelValues(e.Kind, eventOutcome(e.Err)).Inc()
			if e.RolledBack {
				m.events.rollbacks.Inc()
			}
			base.Emit(next.Operation, e)
		},
		Snapshot: func(e base.SnapshotEvent) {
			direction := "received"
			if e.Sent {
				direction = "sent"
			}
			m.events.snapshots.WithLabelValues(direction, eventOutcome(e.Err)).Inc()
			m.events.snapshotBytes.WithLabelValues(direction).Add(float64(e.Bytes))
			base.Emit(next.Snapshot, e)
		},
		Halt: next.Halt,
	}
}

func eventOutcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, base.ErrAmbiguous):
		return "unknown"
	case errors.IsAny(err, context.Canceled, base.ErrCancelled):
		return "cancelled"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.IsAny(err, base.ErrInvalidChange, base.ErrUnsafeChange, base.ErrDescriptorChanged, base.ErrBusy):
		return "refused"
	default:
		return "failed"
	}
}
