package statuspage

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// The most that a page shows of each.
const (
	pageRanges    = 50
	shownProblems = 8
	shownChanges  = 8
	shownNames    = 6 // Of the ranges that share a problem.
	stripCells    = 64
)

// survey is one Status, with all that does not depend on the request. Requests
// share it, and none changes it.
type survey struct {
	At  time.Time
	err error

	Stores []rangekit.StoreInfo
	Ranges []*rangeView
	Gaps   []rangedesc.Span
	stores map[rangedesc.StoreID]rangekit.StoreInfo
	byID   map[rangedesc.RangeID]*rangeView

	Bytes                                         int64
	Live, Unavailable, UnderReplicated, Unhealthy int

	Problems []*problem   // Worst first.
	Changes  []*rangeView // Oldest first.
	Strip    []stretch
}

// rangeView is a range with its diagnosis.
type rangeView struct {
	rangekit.RangeStatus
	State state
	Why   []string
	index int
}

// InFlight reports whether anything is under way, or has been left half done.
func (r *rangeView) InFlight() bool {
	return r.Operation != nil || len(r.Snapshots) > 0 || r.Merging || r.Desc.Changing()
}

func (r *rangeView) age() time.Duration {
	if r.Operation == nil {
		return 0
	}
	return r.Operation.Age
}

// problem is one diagnosis, and the ranges that have it. One dead store then takes
// one line, however many ranges it held.
type problem struct{ Ranges []*rangeView }

// stretch is neighbouring ranges, condensed to the worst of them.
type stretch struct {
	Worst *rangeView
	Count int
	Span  rangedesc.Span
}

// Page is the page that lists the stretch's worst range.
func (s stretch) Page() int { return s.Worst.index / pageRanges }

func newSurvey(status rangekit.Status) *survey {
	s := &survey{
		Stores: status.Stores, Gaps: status.Gaps,
		stores: map[rangedesc.StoreID]rangekit.StoreInfo{}, byID: map[rangedesc.RangeID]*rangeView{},
	}
	for _, store := range status.Stores {
		s.stores[store.ID] = store
		s.Live += oneIf(store.Live)
	}
	problems := map[string]*problem{}
	for i, reported := range status.Ranges {
		r := &rangeView{RangeStatus: reported, index: i}
		s.diagnose(r)
		s.Ranges, s.byID[r.Desc.RangeID] = append(s.Ranges, r), r
		s.Bytes += r.Bytes
		s.Unavailable += oneIf(r.Unavailable)
		s.UnderReplicated += oneIf(r.UnderReplicated)
		if r.InFlight() {
			s.Changes = append(s.Changes, r)
		}
		if r.State.Problem() {
			why := strings.Join(r.Why, "\n")
			if problems[why] == nil {
				problems[why] = new(problem)
				s.Problems = append(s.Problems, problems[why])
			}
			problems[why].Ranges = append(problems[why].Ranges, r)
			s.Unhealthy++
		}
	}
	slices.SortStableFunc(s.Problems, func(a, b *problem) int { return cmp.Compare(b.Ranges[0].State, a.Ranges[0].State) })
	slices.SortStableFunc(s.Changes, func(a, b *rangeView) int { return cmp.Compare(b.age(), a.age()) })
	for part := range slices.Chunk(s.Ranges, max(1, (len(s.Ranges)+stripCells-1)/stripCells)) {
		s.Strip = append(s.Strip, stretch{
			Worst: slices.MaxFunc(part, func(a, b *rangeView) int { return cmp.Compare(a.State, b.State) }), Count: len(part),
			Span: rangedesc.Span{Start: part[0].Desc.Span.Start, End: part[len(part)-1].Desc.Span.End},
		})
	}
	return s
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

// verdict is the page's headline.
type verdict struct {
	State state
	Text  string
}

// Verdict names the worst that is true of the cluster.
func (s *survey) Verdict() verdict {
	switch {
	case s.Unavailable > 0:
		return verdict{unavailable, count(s.Unavailable, "range") + " cannot serve"}
	case len(s.Gaps) > 0:
		return verdict{unavailable, "Some keys have no replica that answers"}
	case s.Unhealthy > 0:
		return verdict{s.Problems[0].Ranges[0].State, "Every range serves, with problems in " + count(s.Unhealthy, "range")}
	default:
		return verdict{healthy, "Every range is healthy"}
	}
}
