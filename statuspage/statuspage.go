// Package statuspage is a read-only web page that shows what a cluster is doing,
// and why a range is stuck: problems, changes in flight, a picture of ranges
// against stores, and each range's history.
//
// The page has no scripts and loads nothing. It reads no values, but it shows the
// keys at which ranges begin, addresses, and the error with which a state machine
// halted. It has no access control, so serve it on loopback or behind your own.
package statuspage

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // For the page and its style.
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	freshFor       = time.Second // How long one survey serves every request.
	statusTimeout  = 10 * time.Second
	historyTimeout = 2 * time.Second
	historyCalls   = 4 // At once.
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
)

// source is the part of rangekit.Client that the page uses.
type source interface {
	Status(context.Context, rangedesc.Span) (rangekit.Status, error)
	History(ctx context.Context, key []byte) ([]rangekit.HistoryRecord, error)
}

type handler struct {
	source    source
	template  *template.Template
	policy    string        // The Content-Security-Policy.
	histories chan struct{} // A semaphore.

	surveys singleflight.Group
	last    *survey // Used only inside surveys, which runs one call at a time.
}

// Handler returns the status page of c's cluster. It ignores the request's path
// and links only by query, so it can be mounted anywhere, with or without
// [http.StripPrefix]. It answers GET and HEAD alone.
//
// However many are looking, it makes at most one call of Client.Status at a time,
// and uses the answer for a second. That call needs no quorum and wakes no range.
// A page lists at most 50 ranges.
func Handler(c *rangekit.Client) http.Handler { return newHandler(c) }

func newHandler(s source) *handler {
	digest := sha256.Sum256([]byte(pageCSS))
	return &handler{
		source: s, template: template.Must(template.New("").Funcs(functions()).Parse(pageHTML)),
		policy: fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
			base64.StdEncoding.EncodeToString(digest[:])),
		histories: make(chan struct{}, historyCalls),
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", h.policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "The status page is read-only.", http.StatusMethodNotAllowed)
		return
	}
	p, code := h.page(r)
	var body bytes.Buffer
	if err := h.template.Execute(&body, p); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Length", strconv.Itoa(body.Len()))
	if w.WriteHeader(code); r.Method == http.MethodGet {
		_, _ = body.WriteTo(w) // It fails only if the reader has gone.
	}
}

// page is what the template gets. One of its last three fields is set.
type page struct {
	Query    query
	Survey   *survey
	Failure  string
	Overview *overview
	Detail   *detail
}

func (h *handler) page(r *http.Request) (p page, code int) {
	var err error
	if p.Query, err = parseQuery(r.URL.Query()); err != nil {
		return page{Failure: err.Error()}, http.StatusBadRequest
	}
	if p.Survey, err = h.survey(r.Context()); err != nil {
		p.Failure = "The cluster did not answer: " + err.Error()
		return p, http.StatusServiceUnavailable
	}
	if p.Query.Range == 0 {
		p.Overview = p.Survey.overview(p.Query)
		return p, http.StatusOK
	}
	found := p.Survey.byID[p.Query.Range]
	if found == nil {
		p.Failure = fmt.Sprintf("No live store has %v. It may have been merged into its left neighbour.", p.Query.Range)
		return p, http.StatusNotFound
	}
	history, err := h.history(r.Context(), found)
	p.Detail = p.Survey.detail(found, history, err)
	return p, http.StatusOK
}

// survey returns a recent survey. The call behind it is shared, so it does not end
// with the request that began it.
func (h *handler) survey(ctx context.Context) (*survey, error) {
	done := h.surveys.DoChan("", func() (any, error) {
		if h.last == nil || time.Since(h.last.At) >= freshFor {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statusTimeout)
			defer cancel()
			status, err := h.source.Status(ctx, rangedesc.Span{})
			h.last = newSurvey(status)
			h.last.At, h.last.err = time.Now(), err
		}
		return h.last, h.last.err
	})
	select {
	case result := <-done:
		if result.Err != nil {
			return nil, result.Err
		}
		return result.Val.(*survey), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (h *handler) history(ctx context.Context, r *rangeView) ([]rangekit.HistoryRecord, error) {
	if r.Unavailable {
		return nil, rangekit.ErrUnavailable // Asking would only hold the page up.
	}
	ctx, cancel := context.WithTimeout(ctx, historyTimeout)
	defer cancel()
	select {
	case h.histories <- struct{}{}:
		defer func() { <-h.histories }()
		return h.source.History(ctx, r.Desc.Span.Start)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
