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
	"github.com/rangekit/rangekit/rangedesc"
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
	runs map[rangedesc.RangeID]*run // The ranges that have a goroutine.
}

// run is the calls for one range, which come one at a time. Runner.mu guards it.
type run struct {
	// latest is the newest tenure. A range may move between the node's stores, and the old
	// one may say that its tenure has ended only after the new one's has begun.
	latest *store.Tenure
	next   *store.Tenure      // The one that is yet to have its call, or nil.
	end    context.CancelFunc // Ends the latest call.
}

// New returns a runner that calls work from Start on. With nil it does nothing.
func New(work Work, log *slog.Logger) *Runner {
	x := &Runner{work: work, log: log, started: make(chan struct{}), runs: map[rangedesc.RangeID]*run{}}
	x.ctx, x.stop = context.WithCancel(context.Background())
	return x
}

// Start lets the calls begin.
func (x *Runner) Start() { close(x.started) }

// Stop ends every call, and begins no other.
func (x *Runner) Stop() { x.stop() }

// Wait follows Stop, and returns once the calls have.
func (x *Runner) Wait() { x.tasks.Close() }

// Changed says that a replica's tenure is now another. Either may be nil. It does not block.
func (x *Runner) Changed(id rangedesc.RangeID, was, now *store.Tenure) {
	if x.work == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	switch current := x.runs[id]; {
	case current == nil:
		if now != nil && x.tasks.Go(func() { x.serve(id) }) {
			x.runs[id] = &run{latest: now, next: now, end: func() {}}
		}
	case now != nil && now.Term >= current.latest.Term:
		current.latest, current.next = now, now
		current.end()
	case was == current.latest:
		current.next = nil
		current.end()
	}
}

// serve makes the calls for a range, until none is due.
func (x *Runner) serve(id rangedesc.RangeID) {
	select {
	case <-x.started:
	case <-x.ctx.Done():
	}
	for {
		ctx, end := context.WithCancel(x.ctx)
		tenure := x.begin(id, end)
		if tenure == nil {
			end()
			return
		}
		x.call(ctx, *tenure)
		end()
	}
}

// begin takes the tenure that is due. If there is none, the run is over.
func (x *Runner) begin(id rangedesc.RangeID, end context.CancelFunc) *store.Tenure {
	x.mu.Lock()
	defer x.mu.Unlock()
	current := x.runs[id]
	tenure := current.next
	if tenure == nil || x.ctx.Err() != nil {
		delete(x.runs, id)
		return nil
	}
	current.next, current.end = nil, end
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
