package ready

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// evidence is what one look has found. Its methods make no calls.
type evidence struct {
	self   rangedesc.NodeID
	stores []cluster.Store // In order of ID, from 1.
	ranges map[rangedesc.RangeID]*rangeEvidence
	silent []rangedesc.NodeID // The peers that did not answer.
	// wasReady gives the node the benefit of the doubt where no leader speaks. A peer's death
	// must not make every node unready, but a node that has been away needs proof.
	wasReady bool
}

// rangeEvidence is the part that is about one range.
type rangeEvidence struct {
	desc   rangedesc.Descriptor             // The newest.
	own    map[rangedesc.StoreID]ownReplica // Two, while it moves between the node's stores.
	leader *wire.Report                     // Of the peer that leads in the latest term, if any does.
	out    []rangedesc.StoreID              // The peers' replicas that have stopped or are stuck.
}

// ownReplica is what one of the node's replicas knows of itself.
type ownReplica struct {
	desc       rangedesc.Descriptor
	term       uint64
	led, leads bool // It knows of a leader, and it serves as that.
	halted     bool
	condition  replica.Follower
}

func (e *evidence) rangeOf(desc rangedesc.Descriptor) *rangeEvidence {
	r := e.ranges[desc.RangeID]
	if r == nil {
		r = &rangeEvidence{desc: desc, own: map[rangedesc.StoreID]ownReplica{}}
		e.ranges[desc.RangeID] = r
	}
	if desc.Generation > r.desc.Generation {
		r.desc = desc
	}
	return r
}

func (e *evidence) addOwn(store rangedesc.StoreID, own ownReplica) {
	e.rangeOf(own.desc).own[store] = own
}

func (e *evidence) addReport(report *wire.Report) {
	r := e.rangeOf(report.Desc)
	switch {
	case report.Down || report.Halted != "" || report.Stuck != "":
		r.out = append(r.out, report.Store)
	case report.Leader == report.Store && (r.leader == nil || report.Term > r.leader.Term):
		r.leader = report
	}
}

// faults returns all that keeps the node from being ready.
func (e evidence) faults() (all faults) {
	reached, members := e.reach()
	for _, id := range slices.Sorted(maps.Keys(e.ranges)) {
		f, found := e.judge(e.ranges[id], 2*reached <= members)
		if found {
			all = append(all, f)
		}
	}
	if len(e.ranges) == 0 && reached == 1 && members > 1 {
		all = append(all, fault{why: "the node is cut off: it reaches no other", firm: true})
	}
	for _, peer := range slices.Sorted(slices.Values(e.silent)) {
		mayLead := slices.ContainsFunc(e.stores, func(s cluster.Store) bool { return s.Node == peer && s.Live })
		if mayLead && !e.wasReady {
			all = append(all, fault{why: fmt.Sprintf("%v does not answer, and may lead a range that this node lacks", peer)})
		}
	}
	return all
}

// judge returns the fault of the node's replica of a range, if it has one. inMinority says that
// the node reaches no majority of the cluster.
func (e evidence) judge(r *rangeEvidence, inMinority bool) (_ fault, found bool) {
	mine, member := replicaOn(e.self, r.desc)
	if !member {
		return fault{}, false
	}
	own, hasData := r.own[mine.StoreID]
	ailing := func(health replica.Health, why string) (fault, bool) {
		ailment := replica.Ailment{Store: mine.StoreID, Health: health, Why: why}
		return fault{id: r.desc.RangeID, why: ailment.String(), firm: health == replica.Unfit}, true
	}
	leader := r.leader
	if leader != nil && leader.Term < own.term {
		leader = nil // It has been deposed.
	}
	var verdict replica.Ailment
	if leader != nil {
		verdict = ailmentOf(mine.StoreID, leader)
	}
	// The node's own replica counts as working, so that a loss which it could mend is its fault.
	lost := !r.desc.HasQuorum(func(other rangedesc.Replica) bool {
		return other == mine || e.live(other.StoreID) && !slices.Contains(r.out, other.StoreID)
	})
	switch {
	case verdict.Health != replica.CaughtUp && (leader.Serves() || !lost):
		return ailing(verdict.Health, verdict.Why)
	case lost && inMinority:
		return ailing(replica.Unfit, "is cut off from a quorum")
	case lost:
		return fault{}, false
	case !hasData && leader == nil && e.wasReady:
		return fault{}, false // A split has yet to apply here.
	case !hasData:
		return ailing(replica.Behind, "has no data yet")
	case own.halted:
		return ailing(replica.Unfit, "has halted")
	}
	if health, why := replica.Judge(own.condition, replica.Store{Live: true}); health != replica.CaughtUp {
		return ailing(health, why)
	}
	vouched := own.leads || own.led && leader != nil
	if !vouched && !e.wasReady {
		return ailing(replica.Unproven, "has yet to hear from a leader")
	}
	return fault{}, false
}

// reach counts the nodes that are meant to stay in the cluster, and those of them that this one reaches.
func (e evidence) reach() (reached, members int) {
	seen := map[rangedesc.NodeID]bool{e.self: true}
	reached = 1
	for _, s := range e.stores {
		if seen[s.Node] || s.GivenUp() {
			continue
		}
		seen[s.Node] = true
		if s.Host.Live {
			reached++
		}
	}
	return reached, len(seen)
}

// live takes a store that the node has yet to hear of for live, since it has only just joined.
func (e evidence) live(id rangedesc.StoreID) bool {
	return id < 1 || int(id) > len(e.stores) || e.stores[id-1].Live
}

// ailmentOf returns a leader's verdict on the replica on a store. The zero Ailment is CaughtUp.
func ailmentOf(store rangedesc.StoreID, leader *wire.Report) replica.Ailment {
	for _, a := range leader.Ailing() {
		if a.Store == store {
			return a
		}
	}
	for _, t := range leader.Snapshots { // A leader of protocol 1 says no more than this.
		if t.To == store {
			health, why := replica.Judge(replica.Follower{NeedsSnapshot: true}, replica.Store{Live: true})
			return replica.Ailment{Store: store, Health: health, Why: why}
		}
	}
	return replica.Ailment{}
}

// replicaOn returns a node's replica. It leaves out a learner, and one that is becoming that:
// the range is being moved there or away, and does not depend on it.
func replicaOn(node rangedesc.NodeID, desc rangedesc.Descriptor) (_ rangedesc.Replica, found bool) {
	for _, r := range desc.Replicas {
		if r.NodeID == node && r.Type.Settled() != rangedesc.Learner {
			return r, true
		}
	}
	return rangedesc.Replica{}, false
}
