package statuspage

import (
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// filter is a way to list only some ranges.
type filter struct {
	Name   string // In the address.
	Label  string
	admits func(*diagnosis.Range) bool
}

func filters() []filter {
	return []filter{
		{"", "All", func(*diagnosis.Range) bool { return true }},
		{"unavailable", "Cannot serve", func(r *diagnosis.Range) bool { return r.Unavailable }},
		{"problems", "With problems", func(r *diagnosis.Range) bool { return r.State.Problem() }},
		{"behind", "Behind", func(r *diagnosis.Range) bool { return len(r.Behind)+len(r.Stuck) > 0 }},
		{"changes", "Changing", (*diagnosis.Range).InFlight},
	}
}

// query is what a request asks for. Its methods give links.
type query struct {
	Range  rangedesc.RangeID // This range's own page.
	Search string            // A search looks at all ranges, so it never goes with Show or Store.
	Show   string            // The name of a filter.
	Store  rangedesc.StoreID
	Page   int // From zero.
}

func parseQuery(v url.Values) (q query, err error) {
	get := func(name string) string {
		return strings.TrimFunc(v.Get(name), func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	}
	if text := get("range"); text != "" {
		q.Range, err = rangedesc.ParseRangeID(text)
		if err != nil {
			return q, errs.Errorf("%.40q is not a range: write it as r7 or 7", text)
		}
	}
	if text := get("page"); text != "" {
		q.Page, err = strconv.Atoi(text)
		if err != nil || q.Page < 1 {
			return q, errs.Errorf("%.40q is not a page: they count from 1", text)
		}
		q.Page--
	}
	q.Search = get("q")
	if q.Search != "" {
		return q, nil
	}
	if text := get("store"); text != "" {
		q.Store, err = rangedesc.ParseStoreID(text)
		if err != nil {
			return q, err
		}
	}
	for _, f := range filters() {
		if strings.EqualFold(f.Name, get("show")) {
			q.Show = f.Name
			return q, nil
		}
	}
	return q, errs.Errorf("%.40q cannot be shown: ask for unavailable, problems, behind or changes", get("show"))
}

// Values is the query as the fields of a form.
func (q query) Values() url.Values {
	v := url.Values{}
	set := func(given bool, name, value string) {
		if given {
			v.Set(name, value)
		}
	}
	set(q.Range != 0, "range", q.Range.String())
	set(q.Search != "", "q", q.Search)
	set(q.Show != "", "show", q.Show)
	set(q.Store != 0, "store", q.Store.String())
	set(q.Page > 0, "page", strconv.Itoa(q.Page+1))
	return v
}

func (q query) Link() string { return "?" + q.Values().Encode() }

func (q query) Filtered() bool { return q.Search != "" || q.Show != "" || q.Store != 0 }

// OnPage takes a page that counts from one, as the reader's do.
func (q query) OnPage(page int) query {
	q.Page = page - 1
	return q
}

// Only keeps the choice of a store.
func (q query) Only(show string) string { return query{Show: show, Store: q.Store}.Link() }

// rowLink leads to a range's row in the list of all ranges.
func rowLink(r *diagnosis.Range) string {
	return query{Page: r.Index / pageRanges}.Link() + "#" + r.Desc.RangeID.String()
}

// keyLink searches for a key, and for nothing else that it may look like.
func keyLink(key string) string { return query{Search: strconv.Quote(key)}.Link() }
