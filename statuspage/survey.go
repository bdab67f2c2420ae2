package statuspage

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// The most that a page shows of each.
const (
	pageRanges = 50
	shownRows  = 8 // Of problems, of changes, and of replicas that are behind.
	shownNames = 6 // Of the ranges that share a problem.
	shownFew   = 5 // Of stores in a summary, of gaps, and of the hottest.
	stripCells = 64
)

// survey is one Status, with all that does not depend on the request. Requests
// share it, and none changes it.
type survey struct {
	*diagnosis.Cluster
	At       time.Time
	Protocol int
	Machine  string

	Verdict                                 verdict
	Bytes                                   int64
	Unavailable, UnderReplicated, Unhealthy int

	// Expected counts the stores that are live or should be: not those that were drained and stopped.
	Live, Expected int
	Certificates   bool               // Some node has one.
	Drains         []*diagnosis.Store // Those under way first.
	Ailing         []*diagnosis.Store // Stores that have a problem, those with a known cause first.

	Changes []*diagnosis.Range // Oldest first.
	Strip   []stretch
}

// verdict is the page's headline.
type verdict struct {
	State diagnosis.State
	Text  string
}

// stretch is neighbouring ranges, condensed to the worst of them.
type stretch struct {
	Worst *diagnosis.Range
	Count int
	Span  rangedesc.Span
}

func newSurvey(status rangekit.Status, at time.Time) *survey {
	s := &survey{Cluster: diagnosis.Of(status), At: at, Protocol: status.Protocol, Machine: status.Machine}
	s.Verdict.State, s.Verdict.Text = s.Cluster.Verdict()
	s.sumStores()
	s.sumRanges()
	return s
}

func (s *survey) sumStores() {
	for _, store := range s.Stores {
		s.Live += oneIf(store.Live)
		s.Expected += oneIf(store.Live || store.State.Failure())
		s.Certificates = s.Certificates || !store.CertificateExpires.IsZero()
		if store.Draining && !store.Retired {
			s.Drains = append(s.Drains, store)
		}
		if store.Problem() {
			s.Ailing = append(s.Ailing, store)
		}
	}
	slices.SortStableFunc(s.Drains, func(a, b *diagnosis.Store) int { return cmp.Compare(b.Ranges, a.Ranges) })
	slices.SortStableFunc(s.Ailing, func(a, b *diagnosis.Store) int {
		return cmp.Or(oneIf(b.Failure != "")-oneIf(a.Failure != ""), oneIf(a.Live)-oneIf(b.Live), b.Ranges-a.Ranges)
	})
}

func (s *survey) sumRanges() {
	for _, r := range s.Ranges {
		s.Bytes += r.Bytes
		s.Unavailable += oneIf(r.Unavailable)
		s.UnderReplicated += oneIf(r.UnderReplicated)
		s.Unhealthy += oneIf(r.State.Problem())
		if r.InFlight() {
			s.Changes = append(s.Changes, r)
		}
	}
	slices.SortStableFunc(s.Changes, func(a, b *diagnosis.Range) int { return cmp.Compare(operationAge(b), operationAge(a)) })
	for part := range slices.Chunk(s.Ranges, max(1, (len(s.Ranges)+stripCells-1)/stripCells)) {
		s.Strip = append(s.Strip, stretch{
			Worst: slices.MaxFunc(part, func(a, b *diagnosis.Range) int { return cmp.Compare(a.State, b.State) }),
			Count: len(part),
			Span:  rangedesc.Span{Start: part[0].Desc.Span.Start, End: part[len(part)-1].Desc.Span.End},
		})
	}
}

// noSuchRange claims that a range is gone only if every key is accounted for.
func (s *survey) noSuchRange(id rangedesc.RangeID) string {
	if len(s.Gaps) > 0 {
		return fmt.Sprintf("No range that answers has the ID %v. It may be among the keys that have no replica that answers.", id)
	}
	return fmt.Sprintf("No range has the ID %v. If one did, it was merged into its left neighbour.", id)
}

func operationAge(r *diagnosis.Range) time.Duration {
	if r.Operation == nil {
		return 0
	}
	return r.Operation.Age
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}
