package diagnosis

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// Range is a range with its diagnosis.
type Range struct {
	rangekit.RangeStatus
	State    State
	Findings []Finding // Worst first. It is empty unless State is a problem.
	Index    int       // In Cluster.Ranges.
}

// Finding is one thing that is wrong. Why and Advice are whole sentences, and name
// no range, so ranges with one cause have equal findings. Advice may be empty.
type Finding struct {
	State       State
	Why, Advice string
}

func (c *Cluster) judgeRange(status rangekit.RangeStatus) *Range {
	r := &Range{RangeStatus: status}
	found := func(state State, why, advice string) {
		r.Findings = append(r.Findings, Finding{state, Clip(why), advice})
	}
	if r.Unavailable {
		why, advice := c.judgeOutage(r)
		found(Unavailable, why, advice)
	}
	for _, store := range storesOf(r.Halted) {
		// The error names its range, which would keep ranges with one cause apart.
		cause := strings.TrimPrefix(r.Halted[store], fmt.Sprintf("%v halted on %v: ", r.Desc.RangeID, store))
		found(Halted, fmt.Sprintf("The replica on %v has halted: %s", store, cause), adviseHalted(store))
	}
	for _, store := range storesOf(r.Stuck) {
		found(Stuck, fmt.Sprintf("The replica on %v is stuck: %s.", store, r.Stuck[store]), adviseStuck(store))
	}
	if r.UnderReplicated && !r.Unavailable {
		found(UnderReplicated, "Fewer voters than the policy wants: "+c.voters(r)+".", c.adviseUnderReplicated(r))
	}
	for _, store := range storesOf(r.Behind) {
		found(Behind, fmt.Sprintf("The replica on %v is behind: %s.", store, r.Behind[store]), adviseBehind(store))
	}
	if r.Trouble != "" {
		found(Troubled, "Upkeep is held up: "+r.Trouble, "")
	}
	if len(r.Findings) > 0 {
		r.State = r.Findings[0].State
	} else if r.InFlight() {
		r.State = Changing
	}
	return r
}

// judgeOutage says why r cannot serve. Only its first two cases may lead to a recovery:
// while a quorum's stores are live, their data is there, and a recovery could only lose some.
func (c *Cluster) judgeOutage(r *Range) (why, advice string) {
	live := func(replica rangedesc.Replica) bool { return c.Store(replica.StoreID).Live }
	works := func(replica rangedesc.Replica) bool { return c.fault(r, replica.StoreID) == "" }
	switch {
	case !r.Desc.HasQuorum(live) && r.Silent:
		return "No replica answers: " + c.voters(r) + ".", adviseLostQuorum(c.absent(r))
	case !r.Desc.HasQuorum(live):
		return "No quorum: " + c.voters(r) + ".", adviseLostQuorum(c.absent(r))
	case !r.Desc.HasQuorum(works):
		return "No quorum: " + c.voters(r) + ".", adviseReturn(c.absent(r))
	case r.Silent:
		return "No replica answers, though a quorum of its stores counts as live.", adviceLinks
	case r.Leader != 0 && len(r.Stuck)+len(r.Behind) > 0:
		return fmt.Sprintf("Its leader on %v cannot serve, or too few replicas take its writes.", r.Leader), ""
	default:
		return "No leader, though a quorum of its stores is live.", adviceElection
	}
}

func (c *Cluster) judgeGaps() Finding {
	f := Finding{Unavailable, "No replica of these keys answers, and no node remembers their ranges.", adviceLinks}
	absent := slices.DeleteFunc(slices.Clone(c.Stores), func(s *Store) bool { return !s.State.Failure() })
	if len(absent) > 0 {
		f.Advice = adviseLostQuorum(absent)
	}
	return f
}

// fault says why r's replica on a store cannot do a voter's work, or is empty.
func (c *Cluster) fault(r *Range, id rangedesc.StoreID) string {
	_, halted := r.Halted[id]
	_, stuck := r.Stuck[id]
	switch store := c.Store(id); {
	case !store.Live && store.State == Failed:
		return fmt.Sprintf("%v has failed", id)
	case !store.Live:
		return fmt.Sprintf("%v is %v", id, store.State)
	case halted:
		return fmt.Sprintf("%v has halted", id)
	case stuck && r.Unavailable: // Otherwise it still counts, since it still votes.
		return fmt.Sprintf("%v is stuck", id)
	default:
		return ""
	}
}

// voterStores returns the stores of r's voters in order of ID, so that ranges on the
// same stores get the same text.
func (r *Range) voterStores() (stores []rangedesc.StoreID) {
	for _, replica := range r.Desc.Replicas {
		if replica.Type.VotesBefore() || replica.Type.VotesAfter() {
			stores = append(stores, replica.StoreID)
		}
	}
	slices.Sort(stores)
	return stores
}

// absent returns the stores of r's voters that are not live.
func (c *Cluster) absent(r *Range) (stores []*Store) {
	for _, id := range r.voterStores() {
		if store := c.Store(id); !store.Live {
			stores = append(stores, store)
		}
	}
	return stores
}

// voters gives the form: 1 of 3 voters live (s2 is down, s3 has halted).
func (c *Cluster) voters(r *Range) string {
	voters := r.voterStores()
	var faults []string
	for _, id := range voters {
		if fault := c.fault(r, id); fault != "" {
			faults = append(faults, fault)
		}
	}
	if len(faults) == 0 {
		return "it has " + Count(len(voters), "voter")
	}
	text := fmt.Sprintf("%d of %s live", len(voters)-len(faults), Count(len(voters), "voter"))
	if r.Desc.Joint() {
		text += " in a joint configuration, which needs a majority of both the old and the new"
	}
	return text + " (" + strings.Join(faults, ", ") + ")"
}

func storesOf(notes map[rangedesc.StoreID]string) []rangedesc.StoreID {
	return slices.Sorted(maps.Keys(notes))
}
