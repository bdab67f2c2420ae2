package metrics

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
)

// outcome is how a request ended.
type outcome int

const (
	succeeded outcome = iota
	machineError
	refused
	redirected
	overloaded
	unavailable
	timedOut
	cancelled
	unknown
	failed
	outcomes
)

var outcomeLabels = [outcomes]string{
	succeeded: "ok", machineError: "machine", refused: "refused", redirected: "redirected", overloaded: "overloaded",
	unavailable: "unavailable", timedOut: "timeout", cancelled: "cancelled", unknown: "unknown", failed: "failed",
}

func requestOutcome(err error) outcome {
	if err == nil {
		return succeeded
	}
	_, ofMachine := errs.As[*base.MachineError](err)
	switch {
	case ofMachine: // It may wrap an error of any other class.
		return machineError
	case errors.Is(err, base.ErrAmbiguous):
		return unknown
	case errors.Is(err, context.Canceled):
		return cancelled
	case errors.Is(err, base.ErrOverloaded):
		return overloaded
	case errors.IsAny(err, base.ErrUnavailable, base.ErrStoreFailing, base.ErrClosed):
		return unavailable
	case base.Bounced(err):
		return redirected
	case errors.Is(err, context.DeadlineExceeded):
		return timedOut
	case errors.IsAny(err, base.ErrInvalidRequest, base.ErrTooLarge, base.ErrSpansRanges, base.ErrOutOfSpan, base.ErrIDReused, base.ErrFenced):
		return refused
	default:
		return failed
	}
}

// Requests counts and times reads and writes. It is safe for concurrent use.
type Requests struct{ reads, writes requestSeries }

// requestSeries has the series of one kind of request, so that no request looks a label up.
type requestSeries struct {
	ended    [outcomes]prometheus.Counter
	duration prometheus.Observer
}

func newRequests(f *factory, name, what string) *Requests {
	ended := f.counter(name+"s_total", "The "+what+", by how they ended.", "kind", "outcome")
	duration := f.histogram(name+"_duration_seconds", "How long the "+what+" took.", latencyBuckets, "kind")
	series := func(kind string) requestSeries {
		s := requestSeries{duration: duration.WithLabelValues(kind)}
		for o, label := range outcomeLabels {
			s.ended[o] = ended.WithLabelValues(kind, label)
		}
		return s
	}
	return &Requests{reads: series("read"), writes: series("write")}
}

// Observe counts a request that has ended, if it is a read or a write.
func (r *Requests) Observe(kind wire.Kind, took time.Duration, err error) {
	var s *requestSeries
	switch kind {
	case wire.KindRead, wire.KindReadPage:
		s = &r.reads
	case wire.KindWrite:
		s = &r.writes
	default:
		return
	}
	o := requestOutcome(err)
	s.ended[o].Inc()
	if o != redirected { // The node that serves it will time it.
		s.duration.Observe(took.Seconds())
	}
}
