package statuspage

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fake is a cluster that answers as it is told, after a delay.
type fake struct {
	status                     rangekit.Status
	history                    []rangekit.HistoryRecord
	load                       []rangekit.LoadSample
	err, loadErr               error
	delay                      time.Duration
	statuses, histories, loads atomic.Int64 // Calls.
}

func (f *fake) wait(ctx context.Context) error {
	select {
	case <-time.After(f.delay):
		return f.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fake) Status(ctx context.Context, _ rangedesc.Span) (rangekit.Status, error) {
	f.statuses.Add(1)
	return f.status, f.wait(ctx)
}

func (f *fake) History(ctx context.Context, _ []byte) ([]rangekit.HistoryRecord, error) {
	f.histories.Add(1)
	return slices.Clone(f.history), f.wait(ctx)
}

func (f *fake) LoadHistory(context.Context) ([]rangekit.LoadSample, error) {
	f.loads.Add(1)
	return f.load, f.loadErr
}

// newFake has five live stores, and n ranges on the first three. Range i+1 starts
// at the key for i, as in "k00042".
func newFake(n int) *fake {
	f := new(fake)
	for id := range rangedesc.StoreID(5) {
		f.status.Stores = append(f.status.Stores, rangekit.StoreInfo{ID: id + 1, Node: rangedesc.NodeID(id + 1), Live: true})
	}
	for i := range n {
		d := rangedesc.Descriptor{RangeID: rangedesc.RangeID(i + 1), Replicas: []rangedesc.Replica{{StoreID: 1}, {StoreID: 2}, {StoreID: 3}}}
		if i > 0 {
			d.Span.Start = fmt.Appendf(nil, "k%05d", i)
		}
		if i < n-1 {
			d.Span.End = fmt.Appendf(nil, "k%05d", i+1)
		}
		f.status.Ranges = append(f.status.Ranges, rangekit.RangeStatus{Desc: d, Leader: 1})
	}
	return f
}

const hostile = `<script>alert(1)</script><img src="x">'`

// hostileFake has markup in every text that comes from outside.
func hostileFake() *fake {
	f := newFake(2)
	store, r := &f.status.Stores[0], &f.status.Ranges[1]
	store.Addr, store.Locality, store.Failure, store.Version = hostile, hostile, hostile+"\u202e", hostile
	f.status.Machine, r.Indivisible, r.Load.Cost = hostile, hostile, 1
	r.Behind = map[rangedesc.StoreID]string{2: hostile}
	r.Desc.Span.Start = []byte(hostile + "\x00\xff\u202e" + strings.Repeat("w", 8000))
	r.Trouble, r.Halted = hostile+strings.Repeat("w", 1<<20), map[rangedesc.StoreID]string{1: hostile}
	r.Operation = &rangekit.Operation{Kind: "relocate", Reason: hostile, Details: hostile, Step: hostile}
	f.status.Unknown = []rangedesc.Span{{Start: []byte("0" + hostile), End: r.Desc.Span.Start}}
	f.status.Ranges[0].Desc.Span.End = f.status.Unknown[0].Start
	f.history = []rangekit.HistoryRecord{{Kind: hostile, Reason: hostile, Details: hostile, Failure: hostile, After: r.Desc}}
	f.load = []rangekit.LoadSample{{Time: time.Now(), Span: r.Desc.Span, Cost: 1}}
	return f
}

func request(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

var (
	assets = regexp.MustCompile(`(?s)<style>.*?</style>|<script type="module">.*?</script>`)
	inline = regexp.MustCompile(`</?(bdi|span|code|b)\b[^>]*>`)
	markup = regexp.MustCompile(`<[^>]*>`)
)

// expect checks that the page's text has each of wants, in order, and returns its HTML
// without the style and the script.
func expect(t *testing.T, h http.Handler, target string, code int, wants ...string) string {
	t.Helper()
	w := request(h, http.MethodGet, target)
	page := assets.ReplaceAllString(w.Body.String(), "")
	text := markup.ReplaceAllString(inline.ReplaceAllString(page, ""), " ")
	text = strings.Join(strings.Fields(html.UnescapeString(text)), " ")
	if w.Code != code {
		t.Fatalf("%s gave %d, want %d:\n%s", target, w.Code, code, text)
	}
	for rest, i := text, 0; i < len(wants); i++ {
		var found bool
		if _, rest, found = strings.Cut(rest, wants[i]); !found {
			t.Fatalf("%s lacks %q, or has it too early:\n%s", target, wants[i], text)
		}
	}
	return page
}
