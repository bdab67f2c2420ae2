package diagnosis

import "github.com/rangekit/rangekit"

// Outcome is what came of a record in a range's history. It is zero for a step in mid-change.
type Outcome struct {
	Text  string
	State State
}

// OutcomeOf judges record i of a history, which is oldest first. A move takes several
// records. Only the one that leaves the descriptor at rest says how the move ended.
func OutcomeOf(history []rangekit.HistoryRecord, i int) Outcome {
	switch record := history[i]; {
	case record.Kind == "thaw":
		return Outcome{"aborted", Troubled}
	case record.Failure != "":
		return Outcome{"rolled back", Troubled}
	case !record.After.Changing():
		return Outcome{"done", Healthy}
	case i+1 == len(history):
		return Outcome{"under way", Changing}
	case history[i+1].Failure != "":
		return Outcome{"undone", Troubled}
	default:
		return Outcome{}
	}
}
