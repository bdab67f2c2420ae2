package scatter

import (
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// Store is a store that Spread may use.
type Store struct {
	ID       rangedesc.StoreID
	Node     rangedesc.NodeID
	Locality string // Such as "region=eu,zone=a", widest tier first. It may be empty.
	Live     bool
	// Replicas and Leaders count all that it holds, in the ranges to be spread
	// and in others. They break ties, and may be zero.
	Replicas, Leaders int
}

// Spread returns the Planner that scatters ranges, which are in key order. Give
// Run the same ranges and options.
//
// Each range keeps its numbers of voters and non-voters, has at most one replica
// on a node, and loses none of its spread over localities. Only live stores get
// new replicas. Within those limits, the stores' shares of these ranges end
// within one of each other, in replicas and in leaders, and neighbouring ranges
// are kept apart. Ranges over o.MaxBytes stay, but count towards the shares.
//
// If a locality is malformed, the Planner fails every range.
func Spread(ranges []Range, stores []Store, o Options) Planner {
	known := make([]placement.Store, len(stores))
	for i, s := range stores {
		locality, err := placement.ParseLocality(s.Locality)
		if err != nil {
			return func(Range, []rangedesc.StoreID) (rangedesc.Placement, error) {
				return rangedesc.Placement{}, errs.Errorf("%w: %v: %v", rangedesc.ErrInvalidChange, s.ID, err)
			}
		}
		known[i] = placement.Store{ID: s.ID, Node: s.Node, Locality: locality, Live: s.Live, Replicas: s.Replicas, Leaders: s.Leaders}
	}
	convert := func(r Range) placement.Range {
		return placement.Range{Desc: r.Desc, Leader: r.Leader, Pinned: o.skips(r)}
	}
	all := make([]placement.Range, len(ranges))
	for i, r := range ranges {
		all[i] = convert(r)
	}
	spread := placement.NewSpread(all, known, o.KeepLeaders)
	return func(r Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
		return spread.Plan(convert(r), avoid)
	}
}
