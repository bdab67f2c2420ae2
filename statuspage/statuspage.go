// Package statuspage is a read-only web page that shows what a cluster is doing,
// and why a range is stuck: problems with advice, changes in flight, load, a picture
// of ranges against stores, and each range's history.
//
// The page loads nothing from elsewhere. Its one script keeps it up to date in place,
// and everything else works without that. It reads no values, but it shows the
// keys at which ranges begin, addresses, and the error with which a state machine
// halted. It has no access control, so serve it on loopback or behind your own.
package statuspage

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	freshFor       = time.Second // How long one survey serves every request.
	statusTimeout  = 10 * time.Second
	loadFreshFor   = 5 * time.Second // The same for the history of load, which moves slowly.
	historyTimeout = 2 * time.Second // For the history of a range, or of load.
	historyCalls   = 4               // For the histories of ranges, at once.
)

var (
	//go:embed templates
	templates embed.FS
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

// source is the part of rangekit.Client that the page uses.
type source interface {
	Status(context.Context, rangedesc.Span) (rangekit.Status, error)
	History(ctx context.Context, key []byte) ([]rangekit.HistoryRecord, error)
	LoadHistory(context.Context) ([]rangekit.LoadSample, error)
}

type handler struct {
	source    source
	template  *template.Template
	policy    string        // The Content-Security-Policy.
	histories chan struct{} // A semaphore.
	survey    shared[*survey]
	load      shared[[]rangekit.LoadSample]
}

// Handler returns the status page of c's cluster. It ignores the request's path
// and links only by query, so it can be mounted anywhere, with or without
// [http.StripPrefix]. It answers GET and HEAD alone.
//
// However many are looking, it makes at most one call of Client.Status at a time,
// and uses the answer for a second. That call needs no quorum and wakes no range.
// A page lists at most 50 ranges, and asks for itself again every 2 s while it is in view.
func Handler(c *rangekit.Client) http.Handler { return newHandler(c) }

func newHandler(s source) *handler {
	takeSurvey := func(ctx context.Context) (*survey, error) {
		status, err := s.Status(ctx, rangedesc.Span{})
		if err != nil {
			return nil, err
		}
		return newSurvey(status, time.Now()), nil
	}
	return &handler{
		source:   s,
		template: template.Must(template.New("page.html").Funcs(functions()).ParseFS(templates, "templates/*.html")),
		policy: fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
			hashSource(pageCSS), hashSource(pageJS)),
		histories: make(chan struct{}, historyCalls),
		survey:    shared[*survey]{fetch: takeSurvey, freshFor: freshFor, timeout: statusTimeout},
		load:      shared[[]rangekit.LoadSample]{fetch: s.LoadHistory, freshFor: loadFreshFor, timeout: historyTimeout},
	}
}

// hashSource is how a Content-Security-Policy admits one inline style or script.
func hashSource(text string) string {
	digest := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) + "'"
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
	w.WriteHeader(code)
	if r.Method == http.MethodGet {
		_, _ = body.WriteTo(w) // It fails only if the reader has gone.
	}
}

// page is what the templates get. One of Failure, Listing and Detail is set.
type page struct {
	Query   query
	Survey  *survey // Nil if the request was bad, or the cluster did not answer.
	Failure string
	Listing *listing
	Load    *loadView // Goes with a Listing of all ranges.
	Detail  *detail
}

func (h *handler) page(r *http.Request) (page, int) {
	q, err := parseQuery(r.URL.Query())
	if err != nil {
		return page{Failure: err.Error()}, http.StatusBadRequest
	}
	s, err := h.survey.get(r.Context())
	if err != nil {
		return page{Query: q, Failure: "The cluster did not answer: " + err.Error()}, http.StatusServiceUnavailable
	}
	p := page{Query: q, Survey: s}
	if q.Range == 0 {
		p.Listing = s.listing(q)
		if !q.Filtered() {
			p.Load = s.load(h.load.get(r.Context()))
		}
		return p, http.StatusOK
	}
	found := s.Range(q.Range)
	if found == nil {
		p.Failure = s.noSuchRange(q.Range)
		return p, http.StatusNotFound
	}
	history, err := h.history(r.Context(), found)
	p.Detail = s.detail(found, history, err)
	return p, http.StatusOK
}

func (h *handler) history(ctx context.Context, r *diagnosis.Range) ([]rangekit.HistoryRecord, error) {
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
