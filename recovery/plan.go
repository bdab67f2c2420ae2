package recovery

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// margin is added to generations, replica IDs and the record's version, to get
// ahead of any that only the lost stores, or a client's cache, knew of.
const margin = 1000

// Loss is what a recovered range may have lost.
type Loss int

// The kinds of loss, least first.
const (
	// NoLoss is that of a range that has its quorum, but is rewritten with a neighbour
	// that it is entangled with, because it holds the cluster record, or because it has
	// a replica on an old copy of a store.
	NoLoss Loss = iota
	// RecentWrites are those that had not reached any survivor.
	RecentWrites
	// OldCopy is that of a range with no replica left, whose keys a stale replica of
	// another range still has. All that was written since is lost.
	OldCopy
	// Everything is that of a range with no copy left. It starts empty.
	Everything
)

func (l Loss) String() string {
	switch l {
	case NoLoss:
		return "nothing is lost"
	case RecentWrites:
		return "writes that had not reached this replica are lost"
	case OldCopy:
		return "ONLY AN OLD COPY SURVIVES: all later writes are lost"
	default:
		return "NO COPY SURVIVES: all its data is lost"
	}
}

// Range is a range that a plan rewrites. It gets one voter, and the cluster then
// replicates it again.
type Range struct {
	Before rangedesc.Descriptor // That of the replica whose data it keeps, if there is one.
	After  rangedesc.Descriptor
	Loss   Loss
}

// Plan is what a recovery will do.
type Plan struct{ steps steps }

type steps struct {
	Cluster string
	// Survivors has the incarnation at which each was inspected.
	Survivors   map[rangedesc.StoreID]uint64
	Lost        []rangedesc.StoreID
	Ranges      []Range
	Untouched   int
	Record      wire.Record
	RangeBlocks map[rangedesc.StoreID]uint64
}

// Lost returns the stores that the plan gives up.
func (p *Plan) Lost() []rangedesc.StoreID { return slices.Clone(p.steps.Lost) }

// Ranges returns the ranges that the plan rewrites, in key order. If there are
// none, there is nothing to do.
func (p *Plan) Ranges() []Range {
	ranges := slices.Clone(p.steps.Ranges)
	for i, r := range ranges {
		ranges[i].Before, ranges[i].After = r.Before.Clone(), r.After.Clone()
	}
	return ranges
}

// AppliedTo reports whether the store had already had this plan when it was inspected.
func (p *Plan) AppliedTo(inv Inventory) bool { return p.steps.appliedTo(inv.contents) }

func (p *Plan) String() string {
	if len(p.steps.Ranges) == 0 {
		return "No store is missing and every range has its quorum, so there is nothing to recover.\n"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "Surviving stores: %v\nStores given up for good: %v\nRanges that keep their quorum and are left alone: %d\n\n",
		slices.Sorted(maps.Keys(p.steps.Survivors)), p.steps.Lost, p.steps.Untouched)
	for _, r := range p.steps.Ranges {
		fmt.Fprintf(&b, "%v %v restarts on %v: %v\n", r.After.RangeID, r.After.Span, r.After.Replicas[0].StoreID, r.Loss)
	}
	return b.String()
}

// NewPlan plans a recovery from the inventories of all the surviving stores. The
// same inventories give the same plan, in any order and on any machine.
func NewPlan(survivors []Inventory) (*Plan, error) {
	if err := check(survivors); err != nil {
		return nil, err
	}
	if begun := interrupted(survivors); begun != nil {
		return &Plan{*begun}, nil
	}
	s := newSurvey(survivors)
	p := steps{Cluster: survivors[0].Ident.Cluster, Survivors: map[rangedesc.StoreID]uint64{}, RangeBlocks: map[rangedesc.StoreID]uint64{}}
	for id, inv := range s.stores {
		p.Survivors[id], p.RangeBlocks[id] = inv.Incarnation, inv.RangeBlocks
		if s.stale[id] {
			p.RangeBlocks[id] += margin // Its later self may have used more.
		}
	}
	if err := p.bar(s); err != nil {
		return nil, err
	}
	pieces, draft := s.cover(), newDraft(s, &p)
	for len(pieces) > 0 {
		n := 1
		for n < len(pieces) && pieces[n].tied {
			n++
		}
		// The first range holds the record, which can be changed only on a lone voter.
		barring := len(p.Lost) > 0 && len(pieces[0].span.Start) == 0
		if barring || slices.ContainsFunc(pieces[:n], func(q piece) bool { return !s.sound(q) }) {
			for _, q := range pieces[:n] {
				p.Ranges = append(p.Ranges, draft.rewrite(q))
			}
		} else {
			p.Untouched += n
		}
		pieces = pieces[n:]
	}
	return &Plan{p}, nil
}

// interrupted returns the plan that some of the stores have had and the others
// are still ready for, if there is one.
func interrupted(survivors []Inventory) *steps {
	for _, from := range survivors {
		plan, pending := from.LastPlan, 0
		fits := plan != nil && len(plan.Survivors) == len(survivors)
		for i := 0; fits && i < len(survivors); i++ {
			inv := survivors[i]
			incarnation, listed := plan.Survivors[inv.Store()]
			if fits = listed; !plan.appliedTo(inv.contents) {
				fits, pending = listed && incarnation == inv.Incarnation, pending+1
			}
		}
		if fits && pending > 0 {
			return plan
		}
	}
	return nil
}

func (p *steps) appliedTo(c contents) bool {
	return c.LastPlan != nil && c.LastPlan.Record.Version == p.Record.Version && maps.Equal(c.LastPlan.Survivors, p.Survivors)
}

// bar writes the record in which every store but the survivors is barred.
func (p *steps) bar(s *survey) error {
	known := map[rangedesc.StoreID]rangedesc.NodeID{}
	for _, id := range slices.Sorted(maps.Keys(s.stores)) {
		inv := s.stores[id]
		if known[id] = inv.Ident.Node; inv.Record.Version > p.Record.Version {
			p.Record = inv.Record
		}
	}
	for _, r := range s.all {
		for _, st := range r.States {
			for _, member := range st.Desc.Replicas {
				known[member.StoreID] = member.NodeID
			}
		}
	}
	// The newest record that survives may lack stores that joined just before the loss.
	members := slices.Clone(p.Record.Stores)
	for id, last := rangedesc.StoreID(len(members)+1), slices.Max(slices.Collect(maps.Keys(known))); id <= last; id++ {
		if len(members) > len(p.Record.Stores)+margin {
			return errors.Newf("an inventory is damaged: it names store %v", last)
		}
		members = append(members, wire.Member{Store: id, Node: known[id]})
	}
	for i, m := range members {
		switch _, survives := s.stores[m.Store]; {
		case survives && m.Barred:
			return errors.Newf("an earlier recovery gave %v up for lost, so leave it out", m.Store)
		case survives && m.Retired:
			return errors.Newf("%v is retired, so leave it out", m.Store)
		case !survives && !m.Gone():
			members[i].Barred, p.Lost = true, append(p.Lost, m.Store)
		}
	}
	p.Record.Stores, p.Record.Version = members, p.Record.Version+margin
	return nil
}

// draft makes the new descriptors.
type draft struct {
	*survey
	plan       *steps
	generation int64
	replicaID  rangedesc.ReplicaID // Above all that any store has heard of.
	nextID     map[rangedesc.StoreID]rangedesc.RangeID
}

func newDraft(s *survey, p *steps) *draft {
	d := &draft{survey: s, plan: p, nextID: map[rangedesc.StoreID]rangedesc.RangeID{}}
	for _, r := range s.all {
		d.generation, d.replicaID = max(d.generation, r.desc().Generation), max(d.replicaID, r.desc().NextReplicaID)
	}
	for _, inv := range s.stores {
		for _, floor := range inv.Floors {
			if floor != math.MaxInt32 {
				d.replicaID = max(d.replicaID, floor)
			}
		}
	}
	d.generation, d.replicaID = d.generation+margin, d.replicaID+margin
	return d
}

func (d *draft) rewrite(p piece) Range {
	r := Range{Loss: Everything}
	on := slices.Min(slices.Collect(maps.Keys(d.stores)))
	if p.source != nil {
		r.Before, r.Loss, on = p.source.desc(), OldCopy, p.source.Store
	}
	voter := rangedesc.Replica{NodeID: d.stores[on].Ident.Node, StoreID: on, ReplicaID: d.replicaID}
	r.After = rangedesc.Descriptor{RangeID: 1, Span: p.span, NextReplicaID: d.replicaID + 1, Generation: d.generation}
	switch {
	case p.own:
		self, _ := r.Before.OnStore(on)
		if r.After.RangeID, voter.ReplicaID, r.Loss = r.Before.RangeID, self.ReplicaID, RecentWrites; d.healthy(p) {
			r.Loss = NoLoss
		}
	case len(p.span.Start) > 0:
		r.After.RangeID = d.newRangeID(on)
	}
	r.After.Replicas = []rangedesc.Replica{voter}
	return r
}

func (d *draft) newRangeID(on rangedesc.StoreID) rangedesc.RangeID {
	id := d.nextID[on]
	if id%records.IDBlock == 0 {
		id = records.FirstID(on, d.plan.RangeBlocks[on])
		d.plan.RangeBlocks[on]++
	}
	d.nextID[on] = id + 1
	return id
}
