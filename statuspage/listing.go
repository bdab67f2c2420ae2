package statuspage

import (
	"slices"

	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// mostColumns is how many stores the picture has room for. Past that, each row lists its replicas.
const mostColumns = 12

// listing is one page of the picture of ranges against stores.
type listing struct {
	Query   query  // With a page that exists.
	Tabs    []tab  // Nil for a search.
	Answer  answer // Of a search.
	Gaps    []rangedesc.Span
	Columns []*diagnosis.Store // Nil if there would be too many.
	Rows    []row
	Pager   pager
}

// tab is a filter, and how many ranges it admits.
type tab struct {
	filter
	Count int
}

// row is a range, and for a search, the reason why it was found.
type row struct {
	*diagnosis.Range
	Match *match
	// Heads is set on the first row of this page that has its Match.
	Heads bool
}

func (s *survey) listing(q query) *listing {
	l := new(listing)
	var rows []row
	if q.Search != "" {
		l.Answer = s.search(q.Search)
		rows, l.Gaps = l.Answer.rows, l.Answer.gaps
	} else {
		rows, l.Tabs = s.filtered(q)
		if q.Show == "unavailable" || q.Show == "problems" {
			l.Gaps = s.Gaps
		}
	}
	l.Pager = newPager(q.Page+1, len(rows))
	l.Query = q.OnPage(l.Pager.Page)
	l.Rows = rows[l.Pager.First-1 : l.Pager.Last]
	for i := range l.Rows {
		l.Rows[i].Heads = l.Rows[i].Match != nil && (i == 0 || l.Rows[i].Match != l.Rows[i-1].Match)
	}
	l.Columns = s.columns(l.Rows)
	return l
}

// filtered returns the ranges that q's store and filter admit, in key order.
func (s *survey) filtered(q query) (rows []row, tabs []tab) {
	for _, f := range filters() {
		t := tab{filter: f}
		for _, r := range s.Ranges {
			_, onStore := r.Desc.OnStore(q.Store)
			if (q.Store == 0 || onStore) && f.admits(r) {
				t.Count++
				if f.Name == q.Show {
					rows = append(rows, row{Range: r})
				}
			}
		}
		tabs = append(tabs, t)
	}
	return rows, tabs
}

// columns returns all stores if they fit, or else those that rows use if they fit.
func (s *survey) columns(rows []row) []*diagnosis.Store {
	if len(s.Stores) <= mostColumns {
		return s.Stores
	}
	used := slices.DeleteFunc(slices.Clone(s.Stores), func(store *diagnosis.Store) bool {
		return !slices.ContainsFunc(rows, func(r row) bool {
			_, there := r.Desc.OnStore(store.ID)
			return there
		})
	})
	if len(used) > mostColumns {
		return nil
	}
	return used
}

// pager is a place in a long list. All of it counts from one.
type pager struct {
	Page, Pages        int
	First, Last, Total int // Of the rows.
}

func newPager(page, total int) pager {
	p := pager{Pages: max(1, (total+pageRanges-1)/pageRanges), Total: total}
	p.Page = min(page, p.Pages)
	p.First = (p.Page-1)*pageRanges + 1
	p.Last = min(p.Page*pageRanges, total)
	return p
}

func (p pager) Previous() int { return p.Page - 1 }

func (p pager) Next() int { return p.Page + 1 }
