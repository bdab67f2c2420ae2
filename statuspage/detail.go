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
	Outcome diagnosis.Outcome
}

func (s *survey) detail(r *diagnosis.Range, history []rangekit.HistoryRecord, err error) *detail {
	bounds := s.Bounds(r.Desc.Span)
	d := &detail{Range: r, Shortened: len(bounds.Start) > 1 || len(bounds.End) > 1}
	if err != nil {
		d.NoHistory = err.Error()
	}
	for i, record := range slices.Backward(history) {
		d.History = append(d.History, change{record, diagnosis.OutcomeOf(history, i)})
	}
	if r.Index > 0 {
		d.Left = s.Ranges[r.Index-1]
	}
	if r.Index+1 < len(s.Ranges) {
		d.Right = s.Ranges[r.Index+1]
	}
	return d
}
