package rangedesc

import (
	"math"
	"slices"
)

// Plan is the first two descriptors of a change. Leave and RemoveLearners give
// the rest, from the descriptor alone, so any leader can finish it.
type Plan struct {
	// Added has a learner on each new store. With no new store it is the
	// starting descriptor.
	Added Descriptor
	// Swapped decides the change. It is joint if the voters change.
	Swapped Descriptor
}

// Plan checks changes against d and returns the way to carry them out as one.
// locate gives a store's node, or false for a store that does not exist.
func (d Descriptor) Plan(changes []Change, locate func(StoreID) (NodeID, bool)) (Plan, error) {
	switch {
	case d.Changing():
		return Plan{}, invalid("%v is in the middle of a change", d)
	case len(changes) == 0:
		return Plan{}, invalid("no change was given")
	case len(changes) > 4*MaxReplicas:
		return Plan{}, invalid("%d changes, and a range has at most %d replicas", len(changes), MaxReplicas)
	case int64(d.NextReplicaID)+int64(len(changes)) > math.MaxInt32:
		return Plan{}, invalid("%v has used up its replica IDs", d.RangeID)
	}
	ends, err := d.endTypes(changes, locate)
	if err != nil {
		return Plan{}, err
	}
	added := d.Bump()
	for _, c := range changes {
		if _, present := added.OnStore(c.StoreID); !present {
			node, _ := locate(c.StoreID)
			added.Replicas = append(added.Replicas, Replica{node, c.StoreID, added.NextReplicaID, Learner})
			added.NextReplicaID++
		}
	}
	if added.NextReplicaID == d.NextReplicaID {
		added = d
	}
	swapped := added.Bump()
	for i, r := range swapped.Replicas {
		if end, changed := ends[r.StoreID]; changed {
			swapped.Replicas[i].Type = swapType(r.Type, end)
		}
	}
	if n := len(swapped.Leave().RemoveLearners().Replicas); n > MaxReplicas {
		return Plan{}, invalid("%v would have %d replicas, and the limit is %d", d.RangeID, n, MaxReplicas)
	}
	if err := swapped.Validate(); err != nil {
		return Plan{}, err
	}
	return Plan{Added: added, Swapped: swapped}, nil
}

// endTypes returns what each store that changes is to hold. Learner means nothing.
func (d Descriptor) endTypes(changes []Change, locate func(StoreID) (NodeID, bool)) (map[StoreID]ReplicaType, error) {
	ends := make(map[StoreID]ReplicaType, len(changes))
	for i, c := range changes {
		if c.Type < AddVoter || c.Type > RemoveNonVoter {
			return nil, invalid("%v", c)
		}
		for _, o := range changes[:i] {
			// A promotion or a demotion is the one reason to name a store twice.
			if o.StoreID == c.StoreID && (o.Type.adds() == c.Type.adds() || o.Type.role() == c.Type.role()) {
				return nil, invalid("%v is listed twice (%v, %v)", c.StoreID, o.Type, c.Type)
			}
		}
		held, present := d.OnStore(c.StoreID)
		if _, known := locate(c.StoreID); !known && !present {
			return nil, invalid("unknown store %v", c.StoreID)
		}
		holdsRole := present && held.Type == c.Type.role()
		switch {
		case c.Type.adds() && holdsRole:
			return nil, invalid("%v is already present in %v as a %v", c.StoreID, d.RangeID, held.Type)
		case c.Type == AddNonVoter && present && !slices.Contains(changes, Change{RemoveVoter, c.StoreID}):
			return nil, invalid("%v is already present in %v as a voter: to demote it, also remove it as a voter", c.StoreID, d.RangeID)
		case c.Type.adds():
			ends[c.StoreID] = c.Type.role()
		case !holdsRole:
			return nil, invalid("%v is absent from the %vs of %v", c.StoreID, c.Type.role(), d.RangeID)
		default:
			if _, stays := ends[c.StoreID]; !stays {
				ends[c.StoreID] = Learner
			}
		}
	}
	return ends, nil
}

func (t ChangeType) adds() bool { return t == AddVoter || t == AddNonVoter }

func (t ChangeType) role() ReplicaType {
	if t == AddVoter || t == RemoveVoter {
		return Voter
	}
	return NonVoter
}

// swapType returns the type that takes a replica from one lasting type towards another.
func swapType(from, to ReplicaType) ReplicaType {
	switch {
	case to == Voter:
		return VoterIncoming
	case from == Voter && to == Learner:
		return VoterDemotingToLearner
	case from == Voter:
		return VoterDemotingToNonVoter
	default:
		return to
	}
}

// Leave returns the descriptor that ends d's joint configuration.
func (d Descriptor) Leave() Descriptor {
	d = d.Bump()
	for i, r := range d.Replicas {
		d.Replicas[i].Type = r.Type.Settled()
	}
	return d
}

// RemoveLearners returns the descriptor that follows d without its learners.
func (d Descriptor) RemoveLearners() Descriptor {
	d = d.Bump()
	d.Replicas = slices.DeleteFunc(d.Replicas, func(r Replica) bool { return r.Type == Learner })
	return d
}

// Bump returns d at the next generation, which voids whatever expected d.
func (d Descriptor) Bump() Descriptor {
	d.Replicas = slices.Clone(d.Replicas)
	d.Generation++
	return d
}

// Validate checks that p has a voter and names no store twice.
func (p Placement) Validate() error {
	all := slices.Concat(p.Voters, p.NonVoters)
	switch {
	case len(p.Voters) == 0:
		return invalid("the placement would have no voter left")
	case len(all) > MaxReplicas:
		return invalid("the placement has %d replicas, and the limit is %d", len(all), MaxReplicas)
	}
	for i, s := range all {
		if slices.Contains(all[:i], s) {
			return invalid("%v is listed twice", s)
		}
	}
	return nil
}

// ChangesTo returns the changes that take d to p. There are none if it is there.
func (d Descriptor) ChangesTo(p Placement) []Change {
	var changes []Change
	missing := func(t ChangeType, of, from []StoreID) {
		for _, s := range of {
			if !slices.Contains(from, s) {
				changes = append(changes, Change{t, s})
			}
		}
	}
	now := d.Placement(0)
	missing(AddVoter, p.Voters, now.Voters)
	missing(AddNonVoter, p.NonVoters, now.NonVoters)
	missing(RemoveVoter, now.Voters, p.Voters)
	missing(RemoveNonVoter, now.NonVoters, p.NonVoters)
	return changes
}
