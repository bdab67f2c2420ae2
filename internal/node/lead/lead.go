// Package lead runs a host's work for each range that its node leads.
package lead

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/store"
)

// Work is called once for each tenure. ctx ends with that.
type Work func(ctx context.Context, t store.Tenure)

// Runner has a goroutine for each call of the work. It is for any goroutine.
type Runner struct {
	work    Work
	log     *slog.Logger
	started chan struct{}
	ctx     context.Context
	stop    context.CancelFunc
	tasks   base.Tasks

	mu   sync.Mutex
	runs map[*store.Range]*run // The replicas that have a goroutine.
}

// run is the calls for one replica, which come one at a time. Runner.mu guards it.
type run struct {
	next *store.Tenure      // The one that is yet to have its call, or nil.
	end  context.CancelFunc // Ends the latest call.
}

// New returns a runner that calls work from Start on. With nil it does nothing.
func New(work Work, log *slog.Logger) *Runner {
	x := &Runner{work: work, log: log, started: make(chan struct{}), runs: map[*store.Range]*run{}}
	x.ctx, x.stop = context.WithCancel(context.Background())
	return x
}

// Start lets the calls begin.
func (x *Runner) Start() { close(x.started) }

// Stop ends every call, and begins no other.
func (x *Runner) Stop() { x.stop() }

// Wait follows Stop, and returns once the calls have.
func (x *Runner) Wait() { x.tasks.Close() }

// Changed says that a replica has another tenure, or none. It does not block.
func (x *Runner) Changed(r *store.Range, now *store.Tenure) {
	if x.work == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if current := x.runs[r]; current != nil {
		current.next = now
		current.end()
	} else if now != nil && x.tasks.Go(func() { x.serve(r) }) {
		x.runs[r] = &run{next: now, end: func() {}}
	}
}

// serve makes the calls for a replica, until none is due.
func (x *Runner) serve(r *store.Range) {
	select {
	case <-x.started:
	case <-x.ctx.Done():
	}
	for {
		ctx, end := context.WithCancel(x.ctx)
		tenure := x.begin(r, end)
		if tenure == nil {
			end()
			return
		}
		x.call(ctx, *tenure)
		end()
	}
}

// begin takes the tenure that is due. If there is none, the run is over.
func (x *Runner) begin(r *store.Range, end context.CancelFunc) *store.Tenure {
	x.mu.Lock()
	defer x.mu.Unlock()
	current := x.runs[r]
	tenure := current.next
	if tenure == nil || x.ctx.Err() != nil {
		delete(x.runs, r)
		return nil
	}
	*current = run{end: end}
	return tenure
}

func (x *Runner) call(ctx context.Context, t store.Tenure) {
	defer func() {
		if p := recover(); p != nil {
			x.log.Error("panic in Lead", "range", t.Desc.RangeID, "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
		}
	}()
	x.work(ctx, t)
}
