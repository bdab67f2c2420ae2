package statuspage

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// query is what a request asks for. Its methods give links.
type query struct {
	Range   rangedesc.RangeID // This range's own page.
	Search  string
	Show    string // Only "problems" or "changes".
	Store   rangedesc.StoreID
	Page    int // From zero.
	Refresh bool
}

func parseQuery(v url.Values) (q query, err error) {
	q = query{Search: strings.TrimSpace(v.Get("q")), Show: v.Get("show"), Refresh: v.Has("refresh")}
	if q.Show != "" && q.Show != "problems" && q.Show != "changes" {
		return q, errs.Errorf("%.40q cannot be shown: ask for problems or changes", q.Show)
	}
	if text := v.Get("range"); text != "" {
		if q.Range = parseRangeID(text); q.Range == 0 {
			return q, errs.Errorf("%.40q is not a range: write it as r7 or 7", text)
		}
	}
	if text := v.Get("page"); text != "" {
		if q.Page, err = strconv.Atoi(text); err != nil || q.Page < 1 {
			return q, errs.Errorf("%.40q is not a page: they count from 1", text)
		}
		q.Page--
	}
	if text := v.Get("store"); text != "" {
		q.Store, err = rangedesc.ParseStoreID(text)
	}
	return q, err
}

// parseRangeID returns zero for what is not an ID.
func parseRangeID(text string) rangedesc.RangeID {
	id, _ := rangedesc.ParseRangeID(text)
	return id
}

// key is the search as a key. In quotes it is a Go string, as keys are shown.
func (q query) key() []byte {
	if key, err := strconv.Unquote(q.Search); err == nil && q.Search[0] == '"' {
		return []byte(key)
	}
	return []byte(q.Search)
}

func (q query) link() string {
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
	set(q.Refresh, "refresh", "on")
	return "?" + v.Encode()
}

func (q query) Filtered() bool { return q.Search != "" || q.Show != "" || q.Store != 0 }

func (q query) All(page int) string { return query{Page: page, Refresh: q.Refresh}.link() }

func (q query) Only(show string) string { return query{Show: show, Refresh: q.Refresh}.link() }

func (q query) OfRange(id rangedesc.RangeID) string {
	return query{Range: id, Refresh: q.Refresh}.link()
}

func (q query) OfStore(id rangedesc.StoreID) string {
	return query{Store: id, Refresh: q.Refresh}.link()
}

func (q query) Turn(by int) string {
	q.Page += by
	return q.link()
}

func (q query) ToggleRefresh() string {
	q.Refresh = !q.Refresh
	return q.link()
}
