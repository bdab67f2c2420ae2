package statuspage

import (
	"slices"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
)

// detail is a range's own page.
type detail struct {
	*diagnosis.Range
	Left, Right *diagnosis.Range
	Shortened   bool     // Its bounds are shown with parts left out.
	History     []change // Newest first.
	NoHistory   string   // Why it could not be read.
}

// change is a record of the history, with what came of it.
type change struct {
	rangekit.HistoryRecord
	Outcome outcome
}

// outcome is shown in the colour of its State.
type outcome struct {
	Text  string
	State diagnosis.State
}

func (s *survey) detail(r *diagnosis.Range, history []rangekit.HistoryRecord, err error) *detail {
	bounds := s.Bounds(r.Desc.Span)
	d := &detail{Range: r, Shortened: len(bounds.Start) > 1 || len(bounds.End) > 1}
	if err != nil {
		d.NoHistory = err.Error()
	}
	for i, record := range slices.Backward(history) {
		d.History = append(d.History, change{record, outcomeOf(history, i)})
	}
	if r.Index > 0 {
		d.Left = s.Ranges[r.Index-1]
	}
	if r.Index+1 < len(s.Ranges) {
		d.Right = s.Ranges[r.Index+1]
	}
	return d
}

// outcomeOf judges record i of a history, which is oldest first. A move takes several
// records. Only the one that leaves the descriptor at rest says how the move ended.
func outcomeOf(history []rangekit.HistoryRecord, i int) outcome {
	switch record := history[i]; {
	case record.Kind == "thaw":
		return outcome{"aborted", diagnosis.Troubled}
	case rollsBack(history, i):
		return outcome{"rolled back", diagnosis.Troubled}
	case !record.After.Changing():
		return outcome{"done", diagnosis.Healthy}
	case i+1 == len(history):
		return outcome{"under way", diagnosis.Changing}
	case rollsBack(history, i+1):
		return outcome{"undone", diagnosis.Troubled}
	default:
		return outcome{}
	}
}

// rollsBack also knows the records of a release that kept no cause: there the learners
// that one record added go in the next.
func rollsBack(history []rangekit.HistoryRecord, i int) bool {
	return history[i].Failure != "" || history[i].Kind == "remove" && i > 0 && history[i-1].Kind == "add"
}
