package statuspage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
)

// state is the worst that is true of a range. Greater is worse.
type state int

const (
	healthy state = iota
	changing
	troubled
	behind
	underReplicated
	stuck
	halted
	unavailable
)

// String is also the state's class in the style sheet.
func (s state) String() string {
	return [...]string{"healthy", "changing", "troubled", "behind", "under-replicated", "stuck", "halted", "unavailable"}[s]
}

// Sign tells the state without colour.
func (s state) Sign() string {
	return [...]string{"✓", "↻", "!", "…", "▽", "‖", "■", "✕"}[s]
}

func (s state) Problem() bool { return s > changing }

// diagnose sets r's state, and says why in sentences, worst first.
func (s *survey) diagnose(r *rangeView) {
	found := func(st state, format string, args ...any) {
		r.State, r.Why = max(r.State, st), append(r.Why, clip(fmt.Sprintf(format, args...)))
	}
	live := func(replica rangedesc.Replica) bool { return s.stores[replica.StoreID].Live }
	switch {
	case r.Unavailable && !r.Desc.HasQuorum(live):
		found(unavailable, "No quorum: %s. Bring those stores back, or if they are lost for good, recover.", s.voters(r.Desc))
	case r.Unavailable && r.Leader != 0 && len(r.Stuck)+len(r.Behind) > 0:
		found(unavailable, "Its leader on %v cannot serve, or too few replicas take its writes.", r.Leader)
	case r.Unavailable:
		found(unavailable, "No leader, though a quorum of its stores is live. An election takes a few seconds.")
	}
	for _, store := range slices.Sorted(maps.Keys(r.Halted)) {
		found(halted, "The replica on %v has stopped, until it is replaced or its node restarts: %s", store, r.Halted[store])
	}
	for _, store := range slices.Sorted(maps.Keys(r.Stuck)) {
		found(stuck, "The replica on %v is stuck: %s.", store, r.Stuck[store])
	}
	if r.UnderReplicated && !r.Unavailable {
		found(underReplicated, "Fewer voters than the policy wants: %s.", s.voters(r.Desc))
	}
	for _, store := range slices.Sorted(maps.Keys(r.Behind)) {
		found(behind, "The replica on %v is behind: %s.", store, r.Behind[store])
	}
	if r.Trouble != "" {
		found(troubled, "Upkeep is held up: %s", r.Trouble)
	}
	if r.InFlight() {
		r.State = max(r.State, changing)
	}
}

// voters gives the form: 1 of 3 voters live (s2 is down, s3 is dead).
func (s *survey) voters(d rangedesc.Descriptor) string {
	var total int
	var missing []string
	for _, r := range d.Replicas {
		if r.Type.VotesBefore() || r.Type.VotesAfter() {
			if total++; !s.stores[r.StoreID].Live {
				missing = append(missing, fmt.Sprintf("%v is %s", r.StoreID, storeState(s.stores[r.StoreID])))
			}
		}
	}
	text := fmt.Sprintf("%d of %s live", total-len(missing), count(total, "voter"))
	if len(missing) == 0 {
		return "it has " + count(total, "voter")
	} else if d.Joint() {
		text += " in a joint configuration, which needs a majority of both the old and the new"
	}
	slices.Sort(missing) // Ranges with the same stores down then have the same text.
	return text + " (" + strings.Join(missing, ", ") + ")"
}

func storeState(s rangekit.StoreInfo) string {
	switch {
	case s.Live:
		return "live"
	case s.Dead:
		return "dead"
	case s.Failure != "":
		return "failed"
	default:
		return "down"
	}
}

// Steps returns the sequence that the operation's step is in.
func (r *rangeView) Steps() []string {
	for _, steps := range [][]string{
		{learner.StepCheck, learner.StepAdd, learner.StepFill, learner.StepSwap, learner.StepHandOver, learner.StepLeave, learner.StepRemove},
		{"collocate", "begin", "freeze", "await", "commit"},
		{"abort", "thaw", "clear"},
	} {
		if slices.Contains(steps, r.Operation.Step) {
			return steps
		}
	}
	return strings.Fields(r.Operation.Step)
}

// WaitsFor says what a range in flight needs in order to go on.
func (r *rangeView) WaitsFor() string {
	switch {
	case r.Unavailable:
		return "Waits for the range to have a leader and a quorum."
	case r.Operation == nil && r.Merging:
		return "Is one side of an open merge, which the left range's leader will commit or abort."
	case r.Operation == nil && r.Desc.Changing():
		return "Waits for its leader to clear what an earlier change left."
	case r.Operation == nil:
		return "A replica that fell behind is catching up."
	}
	switch r.Operation.Step {
	case learner.StepFill:
		return "Waits for the new replicas to get a snapshot and catch up."
	case learner.StepHandOver:
		return "Waits for another voter to take the lead."
	case "collocate":
		return "Waits for the right neighbour to move onto the same stores."
	case "freeze", "thaw":
		return "Waits for the right neighbour's quorum."
	case "await":
		return "Waits for every replica of both ranges."
	case "", learner.StepCheck:
		return "Is starting."
	default:
		return "Waits for a quorum to commit the step."
	}
}
