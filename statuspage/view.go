package statuspage

import (
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// overview is one page of the picture of ranges against stores.
type overview struct {
	Query              query // With a page that exists.
	Columns            []rangekit.StoreInfo
	Rows               []*rangeView
	First, Last, Total int // Counting from one.
}

func (s *survey) overview(q query) *overview {
	matches := s.matching(q)
	q.Page = min(q.Page, max(len(matches)-1, 0)/pageRanges)
	first := q.Page * pageRanges
	o := &overview{Query: q, Rows: matches[first:min(first+pageRanges, len(matches))], First: first + 1, Total: len(matches)}
	o.Last = first + len(o.Rows)
	// A large cluster gets columns only for the stores that these rows use.
	const allColumns = 16
	used := map[rangedesc.StoreID]bool{}
	for _, r := range o.Rows {
		for _, replica := range r.Desc.Replicas {
			used[replica.StoreID] = true
		}
	}
	for _, store := range s.Stores {
		if used[store.ID] || len(s.Stores) <= allColumns {
			o.Columns = append(o.Columns, store)
		}
	}
	return o
}

// matching returns the ranges that q asks for, in key order. A search finds those
// with keys that begin with it, after the range whose ID it is.
func (s *survey) matching(q query) (matches []*rangeView) {
	named, span := s.byID[parseRangeID(q.Search)], rangedesc.Prefix(q.key())
	if named != nil {
		matches = append(matches, named)
	}
	for _, r := range s.Ranges {
		_, onStore := r.Desc.OnStore(q.Store)
		if r != named && r.Desc.Span.Overlaps(span) && (q.Store == 0 || onStore) &&
			(q.Show != "problems" || r.State.Problem()) && (q.Show != "changes" || r.InFlight()) {
			matches = append(matches, r)
		}
	}
	return matches
}

// detail is a range's own page.
type detail struct {
	*rangeView
	Left, Right *rangeView
	Holders     []rangekit.StoreInfo
	History     []rangekit.HistoryRecord // Newest first.
	NoHistory   string                   // Why it could not be read.
}

func (s *survey) detail(r *rangeView, history []rangekit.HistoryRecord, err error) *detail {
	slices.Reverse(history)
	d := &detail{rangeView: r, History: history}
	if err != nil {
		d.NoHistory = clip(err.Error())
	}
	if r.index > 0 {
		d.Left = s.Ranges[r.index-1]
	}
	if r.index+1 < len(s.Ranges) {
		d.Right = s.Ranges[r.index+1]
	}
	for _, replica := range r.Desc.Replicas {
		store := s.stores[replica.StoreID]
		store.ID = replica.StoreID // Even if it joined too lately to be listed.
		d.Holders = append(d.Holders, store)
	}
	return d
}

// mark is a replica in the picture. Its sign tells its role without colour.
type mark struct{ Sign, Role, Class string }

// legend has a mark for each rangedesc.ReplicaType, in order, and then two more.
func legend() []mark {
	return []mark{
		{"●", "voter", "voter"}, {"○", "non-voter", "voter"}, {"L", "learner", "moving"}, {"+", "incoming voter (joint)", "moving"},
		{"−", "outgoing voter (joint)", "moving"}, {"↓", "becoming a non-voter (joint)", "moving"},
		{"★", "leader", "leader"}, {"■", "halted", "stopped"},
	}
}

// Marks returns what the picture shows for the range on a store.
func (r *rangeView) Marks(store rangedesc.StoreID) (marks []mark) {
	replica, there := r.Desc.OnStore(store)
	if !there {
		return nil
	}
	all := legend()
	if r.Leader == store {
		marks = append(marks, all[len(all)-2])
	}
	if r.Leader != store || replica.Type != rangedesc.Voter {
		marks = append(marks, all[replica.Type])
	}
	if _, stopped := r.Halted[store]; stopped {
		marks = append(marks, all[len(all)-1])
	}
	return marks
}

// excerpt is the start of a list, and how many more it has.
type excerpt[T any] struct {
	Shown []T
	More  int
}

func first[T any](most int) func([]T) excerpt[T] {
	return func(all []T) excerpt[T] { return excerpt[T]{all[:min(len(all), most)], max(len(all)-most, 0)} }
}

func functions() template.FuncMap {
	return template.FuncMap{
		"css":           func() template.CSS { return template.CSS(pageCSS) },
		"legend":        legend,
		"storeState":    storeState,
		"count":         count,
		"clip":          clip,
		"firstProblems": first[*problem](shownProblems),
		"firstChanges":  first[*rangeView](shownChanges),
		"firstNames":    first[*rangeView](shownNames),
		"firstGaps":     first[rangedesc.Span](shownProblems),
		"number":        func(n int) string { return humanize.Comma(int64(n)) },
		"size":          func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) },
		"space":         humanize.IBytes,
		"age":           func(d time.Duration) time.Duration { return d.Round(time.Second) },
		"clock":         func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"percent":       func(s rangekit.SnapshotProgress) string { return fmt.Sprintf("%d%%", min(100, 100*s.Sent/s.Total)) },
	}
}

// count gives the forms "1 range" and "1,000 ranges".
func count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

// clip bounds a text that came from elsewhere.
func clip(text string) string {
	const most = 600
	if len(text) > most {
		text = text[:most] + "…"
	}
	return strings.ToValidUTF8(text, "�")
}
