package upkeep

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

const (
	// passEvery is how often the planner looks at the stores. Heartbeats spread the
	// stores' replica counts in less time, so balancing sees the effect of its own moves.
	passEvery = time.Second
	// Balancing pauses after quietPasses in a row have found no move. One is not enough,
	// since its choices are random.
	quietPasses = 5
	// A pass costs a look at each store, and the more stores there are, the more often one changes.
	// So among manyStores, the planner rests between the passes that changes call for.
	manyStores, restPerStore = 16, time.Millisecond
	// balanceMoves is the most that one pass plans.
	balanceMoves = 128
)

// taskKind is a kind of task. Each has slots of its own, so none starves another.
type taskKind int

const (
	repairing taskKind = iota
	splitting
	merging
	balancing
	taskKinds // How many there are.
)

func (c taskKind) slots() int { return [taskKinds]int{16, 4, 4, 4}[c] }

// task is one thing to do to one range.
type task struct {
	r       *store.Range
	kind    taskKind
	urgency int                         // Of a repair. The highest runs first.
	run     func(context.Context) error // Called on a goroutine of its own, without the planner's lock.
	// from and to are the move that it is making, if it is making one. The planner's
	// lock guards them.
	from, to  rangedesc.Placement
	footprint placement.Footprint // What that move was assumed to carry.
}

// rangeState is what the planner remembers of a range that it leads. The planner's lock
// guards it. It is never dropped while the range has a task.
type rangeState struct {
	task     *task     // The range's queued or running task, or nil.
	running  bool      // The task has left its queue.
	trouble  string    // What Status shows.
	failures int       // How many of the range's tasks have failed in a row.
	retryAt  time.Time // After a failure, the range is not planned for before this.

	stayUntil time.Time // Before this, balancing leaves it alone.

	unsplittable int64     // The size at which it could not be split.
	manualEndAt  int64     // One more than the generation at which its end was found to be a manual split.
	looks        int       // How many times in a row a merge with its right neighbour was put off.
	lookAt       time.Time // When to look at that neighbour again.
	coolSince    time.Time // Since when each look has found little load on the two. Zero if the last did not.
}

// storeBackoff keeps balancing away from a store that has failed the moves sent to it.
type storeBackoff struct {
	failures int
	until    time.Time // Before this, balancing sends it nothing.
}

// planner decides what the ranges that this node leads need, and has it done.
//
// One goroutine, run, plans. Each task has a goroutine of its own, and takes mu to
// plan its next attempt and to finish. Methods that do not take mu need it held,
// apart from those that a task runs.
type planner struct {
	*Upkeep
	stores []*store.Store
	manual bool
	ctx    context.Context

	// mu guards the fields below.
	mu        sync.Mutex
	view      *cluster.View       // As of the last pass, with the running moves counted as done.
	shaky     []rangedesc.StoreID // Likewise as of the last pass.
	detour    detour              // Likewise.
	states    map[*store.Range]*rangeState
	waiting   map[*store.Range]time.Time         // When to consider each again.
	backoffs  map[rangedesc.StoreID]storeBackoff // The stores that balancing backs off from.
	detoured  map[rangedesc.RangeID]time.Time    // When each may take a detour again. It outlasts the leadership.
	queues    [taskKinds][]*task
	running   [taskKinds]int // Never more than the kind's slots.
	passes    int
	quiet     int               // The passes in a row in which balancing has found nothing.
	quietOver []placement.Store // The stores as they were when they last changed enough to plan again.
	hot       int               // The passes in a row, since the last relief, in which some store was overloaded.
	loadedAt  time.Time         // The last pass at which load played a part.
	movedAt   time.Time         // The last at which some store had other counts.
}

func (p *planner) run() {
	ticker := time.NewTicker(passEvery)
	defer ticker.Stop()
	changed := p.router.Directory().Changed.Next()
	p.pass(false)
	var rested <-chan time.Time // Unless it is nil, changes gather until it fires.
	for {
		news := changed
		if rested != nil {
			news = nil
		}
		select {
		case <-rested:
			rested = nil
		case <-news:
			changed = p.router.Directory().Changed.Next()
			p.pass(false)
			if n := len(p.router.Directory().Record().Stores); n >= manyStores {
				rested = time.After(restPerStore * time.Duration(n))
			}
		case <-ticker.C:
			p.pass(true)
		case <-p.changed.Bell:
			p.mu.Lock()
			p.consider(p.changed.Take())
			p.mu.Unlock()
		case <-p.ctx.Done():
			return
		}
	}
}

// pass takes a new view. It goes over all the ranges only if the view differs in
// a way that matters, so at rest it costs a look at each store.
func (p *planner) pass(timed bool) {
	directory, now := p.router.Directory(), time.Now()
	record := directory.Record()
	policy, stores := cluster.Effective(record.Policy), directory.Stores()

	p.mu.Lock()
	defer p.mu.Unlock()
	var by cluster.Measures
	if record.Protocol >= 2 { // A node of protocol 1 would move replicas back to even their counts.
		by = cluster.Measures{Bytes: true, Load: policy.Busy(stores, p.latelyLoaded())}
	}
	view := cluster.NewMeasuredView(policy, stores, by, now)
	old, wereShaky, oldDetour := p.view, p.shaky, p.detour
	p.view, p.shaky, p.detour = view, directory.Shaky(), findDetour(directory, view.Policy, now)
	news := !timed || !slices.Equal(wereShaky, p.shaky) || !oldDetour.same(p.detour)
	maps.DeleteFunc(p.detoured, func(_ rangedesc.RangeID, again time.Time) bool { return !now.Before(again) })
	p.passes++
	view.Pass = p.passes
	if old != nil && !slices.EqualFunc(old.Stores, view.Stores, sameCounts) {
		p.movedAt = now
	}
	view.Unsettled = now.Sub(p.movedAt) < unsettledFor
	p.assumeRunning(view.Cluster)
	if old == nil || old.Directed != view.Directed || !slices.EqualFunc(p.quietOver, view.Stores, sameFigures) || news {
		p.quiet, p.quietOver = 0, view.Stores
	}
	if view.Loaded() {
		p.loadedAt = now
	}
	if news || !slices.EqualFunc(old.Stores, view.Stores, sameHealth) {
		// What failed or had to wait may work now, and what is queued may be less
		// pressing than something else.
		clear(p.waiting)
		clear(p.backoffs)
		for c := range taskKinds {
			p.drop(c)
		}
		for _, state := range p.states {
			state.looks, state.lookAt = 0, time.Time{}
		}
		p.consider(p.led())
	}
	var due []*store.Range
	for r, at := range p.waiting {
		if !now.Before(at) {
			due = append(due, r)
			delete(p.waiting, r)
		}
	}
	p.consider(due)
	if timed {
		p.balance()
	}
}

func (p *planner) assumeRunning(c *placement.Cluster) {
	for _, state := range p.states {
		if state.running && len(state.task.to.Voters) > 0 {
			c.Assume(state.task.footprint, state.task.from, state.task.to)
		}
	}
}

// led returns the ranges that the node leads, and forgets the others.
func (p *planner) led() (ranges []*store.Range) {
	for r := range p.states {
		if !r.Leads() {
			p.forget(r)
		}
	}
	for _, s := range p.stores {
		ranges = append(ranges, slices.DeleteFunc(s.Ranges(rangedesc.Span{}), func(r *store.Range) bool { return !r.Leads() })...)
	}
	return ranges
}

// forget drops what is known of a range that the node no longer leads.
func (p *planner) forget(r *store.Range) {
	if state := p.states[r]; state != nil && state.task == nil {
		delete(p.states, r)
	}
	delete(p.waiting, r)
}

// free reports whether a range can be planned for. A range that an operation owns is
// considered again when the operation ends. free forgets a range that the node does not lead.
func (p *planner) free(r *store.Range) bool {
	if !r.Leads() {
		p.forget(r)
		return false
	}
	_, owned := r.Activity()
	st := r.Status()
	state := p.states[r]
	return !owned && !st.Unfinished() && !st.Merging() && (state == nil || state.task == nil)
}

// state returns r's state, and makes one if it has none.
func (p *planner) state(r *store.Range) *rangeState {
	if p.states[r] == nil {
		p.states[r] = new(rangeState)
	}
	return p.states[r]
}

// consider queues what each of ranges needs, and starts what has a slot.
func (p *planner) consider(ranges []*store.Range) {
	queued := len(p.queues[repairing])
	for _, r := range ranges {
		if !p.free(r) {
			continue
		}
		if _, waits := p.waiting[r]; waits && time.Now().Before(p.state(r).retryAt) {
			continue
		}
		if t := p.need(r); t != nil {
			p.enqueue(t)
		}
	}
	if len(p.queues[repairing]) > queued {
		slices.SortStableFunc(p.queues[repairing], func(a, b *task) int { return cmp.Compare(b.urgency, a.urgency) })
	}
	p.dispatch()
}

func (p *planner) enqueue(t *task) {
	p.state(t.r).task = t
	p.queues[t.kind] = append(p.queues[t.kind], t)
}

// drop empties a queue. Its ranges must be considered again, since they were
// passed over while they were in it.
func (p *planner) drop(c taskKind) (ranges []*store.Range) {
	for _, t := range p.queues[c] {
		p.states[t.r].task = nil
		ranges = append(ranges, t.r)
	}
	p.queues[c] = nil
	return ranges
}

// dispatch starts queued tasks until their kinds have no free slot.
func (p *planner) dispatch() {
	for c := range taskKinds {
		for len(p.queues[c]) > 0 && p.running[c] < c.slots() && p.ctx.Err() == nil {
			t := p.queues[c][0]
			p.queues[c][0] = nil
			p.queues[c] = p.queues[c][1:]
			p.running[c]++
			p.states[t.r].running = true
			p.tasks.Go(func() {
				// The cache may name a leader that has died, and a call to it would hang.
				if t.r.Leads() {
					p.router.Hint(describe(t.r))
				}
				err := t.run(p.ctx)
				p.finish(t, err)
			})
		}
	}
}

func (p *planner) finish(t *task, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.states[t.r]
	p.running[t.kind]--
	state.task, state.running = nil, false
	switch {
	case t.kind == balancing:
		p.balanced(t, err)
	case err == nil:
		state.failures, state.trouble = 0, ""
	default:
		state.failures++
		state.retryAt = retryAt(state.failures)
		state.trouble = err.Error()
		p.waiting[t.r] = state.retryAt
	}
	if err != nil {
		p.log.Debug("background work failed", "range", t.r.ID(), errs.Attr(err))
	}
	p.consider([]*store.Range{t.r})
}

func retryAt(failures int) time.Time {
	return time.Now().Add(retry.Options{InitialBackoff: passEvery / 2, MaxBackoff: time.Minute}.Backoff(failures))
}

func (p *planner) trouble(r *store.Range) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if state := p.states[r]; state != nil && r.Leads() {
		return state.trouble
	}
	return ""
}
