package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/scatter"
)

// View is the policy and the stores at one moment, for judging ranges. The nodes
// that act and the callers that wait judge by the same one. It is not safe for
// concurrent use.
type View struct {
	Policy
	*placement.Cluster
	Stores []placement.Store // In order of ID, from 1.
	// Directed says that a caller has lately been placing ranges.
	Directed bool
	// Halted has the replicas that are known to have halted, whatever the cause.
	// Only a survey tells of them, and they are replaced only if they are broken.
	Halted map[rangedesc.RangeID][]wire.Report
	broken map[rangedesc.RangeID][]rangedesc.StoreID // Halted by their own disks, or long stuck.
	stuck  map[rangedesc.RangeID][]rangedesc.StoreID // The latter.
	by     Measures
}

// NewView returns the view of stores under policy, in which placement goes by counts alone.
func NewView(policy Policy, stores []Store, now time.Time) *View {
	return NewMeasuredView(policy, stores, Measures{}, now)
}

// NewMeasuredView is NewView for whoever balances.
func NewMeasuredView(policy Policy, stores []Store, by Measures, now time.Time) *View {
	v := &View{Policy: policy, Stores: policy.places(stores, by, now), by: by, broken: map[rangedesc.RangeID][]rangedesc.StoreID{}}
	v.stuck = map[rangedesc.RangeID][]rangedesc.StoreID{}
	v.Cluster = placement.NewCluster(v.Stores)
	for _, s := range stores {
		v.Directed = v.Directed || s.Live && s.Host.Directed
		for _, id := range s.Info.Broken {
			v.broken[id] = append(v.broken[id], s.Store)
		}
		for _, id := range s.Info.Stuck {
			v.stuck[id] = append(v.stuck[id], s.Store)
		}
	}
	return v
}

// Store returns a store. One that is unknown is not live.
func (v *View) Store(id rangedesc.StoreID) placement.Store {
	if id < 1 || int(id) > len(v.Stores) {
		return placement.Store{ID: id}
	}
	return v.Stores[id-1]
}

// Range returns r as placement sees it.
func (v *View) Range(r scatter.Range) placement.Range {
	id := r.Desc.RangeID
	return placement.Range{Desc: r.Desc, Leader: r.Leader, Goal: v.Goal(r.Desc.Span), Broken: v.broken[id], Stuck: v.stuck[id]}
}

// Upkeep returns what the node that leads r does about it. One that is Manual only drains.
func (v *View) Upkeep(r placement.Range, manual bool, avoid []rangedesc.StoreID) placement.Verdict {
	if manual {
		return v.Evict(r, avoid)
	}
	return v.Repair(r, avoid)
}

// Footprint returns what a range of this size and load puts on its stores, in the figures that placement goes by.
func (v *View) Footprint(bytes int64, load wire.Load) (f placement.Footprint) {
	if v.by.Bytes {
		f.Bytes = bytes
	}
	if v.by.Load {
		f.Reads, f.Writes = load.ReadCost(), load.WriteCost()
	}
	return f
}

// Sound reports whether a replica is on a live store, and has not halted.
func (v *View) Sound(id rangedesc.RangeID, r rangedesc.Replica) bool {
	return v.Store(r.StoreID).Live && !slices.Contains(v.broken[id], r.StoreID) && !v.halted(id, r)
}

func (v *View) halted(id rangedesc.RangeID, r rangedesc.Replica) bool {
	return slices.ContainsFunc(v.Halted[id], func(report wire.Report) bool { return report.Store == r.StoreID })
}

// UnderReplicated reports whether a range has fewer sound voters than the policy wants.
func (v *View) UnderReplicated(desc rangedesc.Descriptor) bool {
	voters := 0
	for _, r := range desc.Replicas {
		if r.Type.VotesAfter() && v.Sound(desc.RangeID, r) {
			voters++
		}
	}
	return voters < v.Goal(desc.Span).Voters
}

// Draining reports whether a range has a replica on a store that is being drained.
func (v *View) Draining(desc rangedesc.Descriptor) bool {
	return slices.ContainsFunc(desc.Replicas, func(r rangedesc.Replica) bool { return v.Store(r.StoreID).Draining })
}

// Lack says how r falls short of the policy's placement, or is empty.
func (v *View) Lack(r scatter.Range) string {
	for _, member := range r.Desc.Replicas {
		if v.halted(r.Desc.RangeID, member) {
			return fmt.Sprintf("its replica on %v has halted", member.StoreID)
		}
		if !v.Sound(r.Desc.RangeID, member) && !v.Store(member.StoreID).Dead {
			return fmt.Sprintf("its replica on %v does not answer", member.StoreID)
		}
	}
	verdict := v.Repair(v.Range(r), nil)
	switch {
	case r.Leader == 0:
		return "it has no leader"
	case verdict.Unmet != "":
		return verdict.Unmet
	case r.Desc.Changing():
		return "it is being changed"
	case len(verdict.To.Voters) > 0:
		return "it has yet to " + verdict.Reason
	default:
		return ""
	}
}

// AllSound reports whether every replica of a range is sound.
func (v *View) AllSound(desc rangedesc.Descriptor) bool {
	return !slices.ContainsFunc(desc.Replicas, func(r rangedesc.Replica) bool { return !v.Sound(desc.RangeID, r) })
}

// HasQuorum reports whether the sound replicas of a range are a quorum.
func (v *View) HasQuorum(desc rangedesc.Descriptor) bool {
	return desc.HasQuorum(func(r rangedesc.Replica) bool { return v.Sound(desc.RangeID, r) })
}

// Behind returns the sound replicas that a leader's report finds behind or unfit. A learner is
// left out, since it is expected to be.
func (v *View) Behind(r wire.Report) replica.Ailments {
	return slices.DeleteFunc(r.Ailing(), func(a replica.Ailment) bool {
		member, found := r.Desc.OnStore(a.Store)
		return a.Health < replica.Behind || !found || member.Type == rangedesc.Learner || !v.Sound(r.Desc.RangeID, member)
	})
}
