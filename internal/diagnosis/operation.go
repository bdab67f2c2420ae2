package diagnosis

import (
	"slices"
	"strings"
	"time"

	"github.com/rangekit/rangekit/learner"
)

// slowOperation is the age from which the operator is told how to end an operation.
const slowOperation = 10 * time.Second

// InFlight reports whether anything is under way, or has been left half done.
func (r *Range) InFlight() bool {
	return r.Operation != nil || len(r.Snapshots) > 0 || r.Merging || r.Desc.Changing()
}

// Steps returns the sequence that the operation's step is in, or nil if r has no operation.
func (r *Range) Steps() []string {
	if r.Operation == nil {
		return nil
	}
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
func (r *Range) WaitsFor() string {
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

// OperationAdvice says how to end an operation that is slow. It is empty for any
// other, and for one that is already ending or that no leader could end.
func (r *Range) OperationAdvice() string {
	if r.Operation == nil || r.Operation.Age < slowOperation || r.Operation.Left == 0 || r.Unavailable {
		return ""
	}
	return adviceCancel
}
