package upkeep

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/storage/load"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// hotPasses is for how many passes a store must be overloaded. That is long enough for the
	// last moves to be measured on their new stores, and heard of.
	hotPasses = 4
	// unsettledFor is long enough after a move for the range to be steady again, and to be planned for.
	unsettledFor = 2 * load.Window
	// Two ranges merge only once they have been cool for coolFor, or the whole cluster has.
	coolFor = time.Minute
	// coolLookEvery is how often a range that waits for that looks at its neighbour.
	coolLookEvery = load.Window
)

// latelyLoaded reports whether load plays a part, or did a moment ago. Moves and splits reset meters, which hides it briefly.
func (p *planner) latelyLoaded() bool { return time.Since(p.loadedAt) < load.Window }

// relieve queues splits and moves that take load off hot stores, and reports whether there were any.
func (p *planner) relieve() bool {
	p.hot++
	if !p.view.Overloaded() {
		p.hot = 0
	}
	if p.hot < hotPasses {
		return false
	}
	ranges := p.movable()
	subjects := make([]placement.Range, len(ranges))
	for i, r := range ranges {
		subjects[i] = p.subject(r, describe(r))
		subjects[i].Divisible = subjects[i].Steady && p.requestKeys(r).Divisible()
	}
	plan := p.recipients().Relieve(subjects, p.shaky)
	for _, relief := range plan {
		r := ranges[relief.Range]
		if relief.Parts > 0 {
			p.enqueue(p.divide(r, subjects[relief.Range].Desc, relief.Parts))
			continue
		}
		from := describe(r)
		from.Desc = subjects[relief.Range].Desc
		p.enqueue(p.rebalance(r, from, relief.Verdict, "load"))
	}
	p.hot = 0
	return len(plan) > 0
}

// requestKeys returns the records that r's recent requests were for. It needs no lock.
func (u *Upkeep) requestKeys(r *store.Range) load.Keys {
	return load.KeysOf(r.Meter.Samples(), r.Status().Desc.Span, u.operator.Record)
}

// divide returns the task that splits r where its load divides.
func (p *planner) divide(r *store.Range, desc rangedesc.Descriptor, parts int) *task {
	cuts := p.requestKeys(r).Cuts(parts)
	return &task{r: r, kind: splitting, run: func(ctx context.Context) error {
		return p.operate(ctx, r, wire.KindSplit, wire.Admin{Keys: cuts, Expected: &desc}, "load", r.TotalBytes())
	}}
}

// cooled notes the load of a range and its right neighbour together, and reports whether load no
// longer keeps them from merging.
func (p *planner) cooled(state *rangeState, both wire.Load) bool {
	switch now := time.Now(); {
	case p.view.IgnoreLoad || now.Sub(p.loadedAt) >= coolFor:
		return true
	case !p.view.Cool(both.Cost()):
		state.coolSince = time.Time{}
		return false
	case state.coolSince.IsZero():
		state.coolSince = now
		return false
	default:
		return now.Sub(state.coolSince) >= coolFor
	}
}
