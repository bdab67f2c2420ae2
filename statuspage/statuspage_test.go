package statuspage

import (
	"context"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestStuckRangesOfACluster(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 4, Manual: true, Large: true}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, client, h := t.Context(), c.Client(), Handler(c.Client())
		must(t, kv.New(client).Put(ctx, []byte("a"), []byte("the secret")))
		expect(t, h, "/", 200, "Every range is healthy", "r1 [min, max)", "★ ● ● ✓ healthy")

		gate, moved := c.HoldSnapshots(4), make(chan error, 1)
		go func() { moved <- client.Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 4}}) }()
		<-gate.Reached()
		time.Sleep(3 * time.Second)
		pages := expect(t, h, "/", 200, "Changes in flight", "r1 relocate by caller", "3s so far", "to its deadline", "get a snapshot", "Snapshot to s4", "★ ● ● L ↻ changing fill")
		gate.Release()
		must(t, <-moved)
		time.Sleep(freshFor)
		pages += expect(t, h, "/?range=r1", 200, "s1 ★ leader", "s4 ● voter", "History", "remove ✓ done caller", "leave a step", "swap", "add", "init")
		if strings.Contains(pages, "secret") {
			t.Error("a value is shown")
		}

		c.Crash(4)
		time.Sleep(10 * time.Second)
		expect(t, h, "/", 200, "Every range serves", "under-replicated r1", "2 of 3 voters live (s4 is down)")
		c.Crash(2)
		time.Sleep(10 * time.Second)
		expect(t, h, "/", 200, "1 range cannot serve", "No quorum: 1 of 3 voters live (s2 is down, s4 is down)")
		began := time.Now()
		if expect(t, h, "/?range=1", 200, "No quorum", "Only a leader"); time.Since(began) > 0 {
			t.Error("the page waited for a range with no quorum")
		}
	})
}

func TestWorstComesFirst(t *testing.T) {
	f := newFake(7)
	r := f.status.Ranges
	r[0].Operation = &rangekit.Operation{Kind: "relocate", Reason: "balance", Step: "swap", Age: time.Second}
	r[0].Desc.Replicas = []rangedesc.Replica{
		{StoreID: 1, Type: rangedesc.VoterDemotingToLearner}, {StoreID: 2, Type: rangedesc.VoterDemotingToNonVoter},
		{StoreID: 3, Type: rangedesc.NonVoter}, {StoreID: 4, Type: rangedesc.VoterIncoming},
	}
	r[1].Operation = &rangekit.Operation{Kind: "relocate", Reason: "repair", Step: "fill", Age: time.Minute, Left: time.Hour, Waiting: 2}
	r[1].Snapshots = []rangekit.SnapshotProgress{{To: 4, Sent: 1024, Total: 4096}, {To: 5}}
	r[2].Trouble = "no room"
	r[3].Halted = map[rangedesc.StoreID]string{2: "panic"}
	r[4].Unavailable, r[4].Leader = true, 0
	r[5].Merging = true
	expect(t, newHandler(f), "/", 200, "1 range cannot serve",
		"Problems", "r5 No leader", "r4 The replica on s2 has halted", "panic", "r3", "no room",
		"Changes in flight", "r2 relocate by repair", "1m0s so far, 1h0m0s to its deadline, with 2 queued", "s4 25%, 1.0 KiB of 4.0 KiB", "s5 waits for a slot", "rangekit cancel KEY", "r1 relocate by balance", "1s so far, and ending", "r6 Is one side of an open merge",
		"★ − ↓ ○ + ↻ changing swap, 1s joint", "★ ● ■ ● ■ halted", "● ● ● ✕ unavailable", "Stores")

	f = newFake(0)
	f.status.Unknown = []rangedesc.Span{{}}
	expect(t, newHandler(f), "/", 200, "Some keys have no replica", "Unavailable 0+", "[min, max) No replica of these keys answers", "No range matches")
	for _, target := range []string{"/?show=unavailable", "/?q=k"} {
		expect(t, newHandler(f), target, 200, "unavailable [min, max) has no replica that answers")
	}
	expect(t, newHandler(f), "/?range=5", 404, "may be among the keys")
}

func TestLoadAndLag(t *testing.T) {
	f := newFake(3)
	r, store := f.status.Ranges, &f.status.Stores[1]
	r[0].Load = rangekit.Load{Reads: 0.01, Cost: 0.01}
	r[1].Load, r[1].Indivisible = rangekit.Load{Reads: 1200, Writes: 2.5, Cost: 1205}, "it is on one key"
	r[2].Behind = map[rangedesc.StoreID]string{3: "it needs a snapshot"}
	store.Load, store.Capacity, store.Available, store.Version = r[1].Load, 100<<30, 5<<30, "v1.2.3"
	f.status.Stores[0].CertificateExpires = time.Now().Add(time.Hour)
	f.load = []rangekit.LoadSample{{Time: time.Now().Truncate(time.Minute), Span: r[1].Desc.Span, Cost: 900}}
	expect(t, newHandler(f), "/", 200, "store at risk s1", "Its certificate expires", "Renew", "store at risk s2", "95% used",
		"The last hour", `min "k00001"`, `cost 900 "k00002"`,
		"Hottest ranges", "r2", "on one key 1,200 2.5 1,205", "r1", "<0.1", "Hottest stores", "s2",
		"1 replica behind", "r3 on s3 : it needs a snapshot", "Certificate expires", "v1.2.3", "95% 5.0 GiB free of 100 GiB")
	expect(t, newHandler(f), "/?show=behind", 200, "r3", "1–1 of 1 ")

	f.loadErr = errors.New("too slow")
	expect(t, newHandler(f), "/", 200, "could not be read: too slow", "Hottest ranges")
}

func TestHistoryShowsOutcomes(t *testing.T) {
	f := newFake(1)
	rest := f.status.Ranges[0].Desc
	moving := rest.Clone()
	moving.Replicas = append(moving.Replicas, rangedesc.Replica{StoreID: 4, Type: rangedesc.Learner})
	f.history = []rangekit.HistoryRecord{
		{Kind: "add", After: moving}, {Kind: "remove", After: rest, Failure: "no room"},
		{Kind: "thaw", After: rest, Failure: "too slow"},
		{Kind: "split", After: rest}, {Kind: "add", After: moving},
	}
	expect(t, newHandler(f), "/?range=1", 200, "add ↻ under way", "split ✓ done", "thaw ! aborted too slow",
		"remove ! rolled back no room", "add ! undone")
}

func TestTenThousandRanges(t *testing.T) {
	f := newFake(10_000)
	f.status.Stores[2].Live, f.status.Stores[2].Dead = false, true
	for i := range f.status.Ranges {
		r := &f.status.Ranges[i]
		if r.UnderReplicated = i%2 == 0; i%10 == 1 {
			r.Trouble, r.Merging = r.Desc.String(), true
		}
	}
	f.status.Ranges[7776].Unavailable = true
	f.status.Ranges[9000].Desc.Replicas[1].StoreID = 5
	h := newHandler(f)
	for target, wants := range map[string][]string{
		"/":                       {"r7777 No leader", "and 4,993 more", "(s3 is dead)", "And 994 more problems", "And 992 newer changes", "1–50 of 10,000 Next"},
		"/?page=2":                {`r51 ["k00050"`, "Previous 51–100 of 10,000 Next"},
		"/?page=99999999999":      {"9,951–10,000 of 10,000"},
		"/?show=problems":         {"(s3 is dead)", "1–50 of 6,000"},
		"/?show=changes":          {"1–50 of 1,000"},
		"/?store=S5":              {"r9001", "1–1 of 1 "},
		"/?q=k04242x":             {`r4243 ["k04242"`, "1–1 of 1 "},
		"/?q=%22k04242%5Cxff%22":  {`r4243 ["k04242"`, "1–1 of 1 "},
		"/?q=k042":                {"1–50 of 101"},
		"/?q=+R4243+":             {`By ID r4243 ["k04242"`, "1–1 of 1 "},
		"/?show=+Unavailable":     {"r7777", "1–1 of 1 "},
		"/?show=problems&store=5": {"r9001", "1–1 of 1 "},
	} {
		if page := expect(t, h, target, 200, wants...); len(page) > 100<<10 {
			t.Errorf("%s has %d bytes", target, len(page))
		}
	}
	if !strings.Contains(expect(t, h, "/", 200), `class="unavailable" href="?page=156#r7777"`) {
		t.Error("the condensed key space does not lead to the unavailable range")
	}
}

func TestTextStaysText(t *testing.T) {
	h := newHandler(hostileFake())
	for _, target := range []string{"/", "/?range=2", "/?show=problems", "/?q=" + url.QueryEscape(hostile)} {
		page := expect(t, h, target, 200, "<script>alert(1)", `\x00\xff\u202e`)
		if strings.Contains(page, "<script") || strings.Contains(page, "<img") || strings.Contains(page, "\u202e") || len(page) > 30<<10 {
			t.Errorf("%s has raw or unbounded text:\n%.30000s", target, page)
		}
	}
}

func TestLinksStayUnderAnyPrefix(t *testing.T) {
	h := newHandler(newFake(120))
	links := regexp.MustCompile(`(?:href|src|action)="([^"]*)"`).FindAllStringSubmatch(expect(t, h, "/a/b?page=2&refresh", 200), -1)
	if len(links) < pageRanges {
		t.Fatalf("found %d links", len(links))
	}
	followed := map[string]bool{}
	for _, link := range links {
		target, _, _ := strings.Cut(html.UnescapeString(link[1]), "#")
		if target != "" && target[0] != '?' {
			t.Fatalf("%q leaves the page", link[1])
		}
		if !followed[target] {
			followed[target] = true
			expect(t, h, "/a/b"+target, 200)
		}
	}
}

func TestMethodsAndBadRequests(t *testing.T) {
	f := newFake(1)
	h := newHandler(f)
	if w := request(h, http.MethodPost, "/"); w.Code != 405 || w.Header().Get("Allow") != "GET, HEAD" {
		t.Errorf("POST gave %d and %v", w.Code, w.Header())
	}
	for _, bad := range []string{"range=x", "range=-1", "page=0", "page=two", "show=all", "store=n1"} {
		_, value, _ := strings.Cut(bad, "=")
		expect(t, h, "/?"+bad, 400, `"`+value+`"`)
	}
	if f.statuses.Load() != 0 {
		t.Error("a refused request reached the cluster")
	}
	w := request(h, http.MethodHead, "/")
	if w.Code != 200 || w.Body.Len() != 0 || !strings.HasPrefix(w.Header().Get("Content-Security-Policy"), "default-src 'none'; style-src 'sha256-") {
		t.Errorf("HEAD gave %d, %d bytes and %v", w.Code, w.Body.Len(), w.Header())
	}
	expect(t, h, "/?range=2", 404, "No range has the ID r2")
	expect(t, newHandler(&fake{err: errors.New("closed")}), "/", 503, "did not answer: closed")
}

func TestWorkIsSharedAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(1)
		f.delay = 3 * time.Second // Too slow for a history.
		h := newHandler(f)
		var viewers sync.WaitGroup
		// The first viewer leaves, which must not fail the rest.
		ctx, leave := context.WithCancel(t.Context())
		viewers.Go(func() {
			h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		})
		synctest.Wait()
		for range 20 {
			viewers.Go(func() {
				if w := request(h, http.MethodGet, "/?range=1"); w.Code != 200 || !strings.Contains(w.Body.String(), "deadline exceeded") {
					t.Errorf("got %d, or a history", w.Code)
				}
			})
		}
		leave()
		time.Sleep(f.delay + freshFor/2)
		expect(t, h, "/", 200)
		expect(t, h, "/", 200)
		if s, h, l := f.statuses.Load(), f.histories.Load(), f.loads.Load(); s != 1 || h != historyCalls || l != 1 {
			t.Errorf("%d calls of Status, %d of History and %d of LoadHistory", s, h, l)
		}
		viewers.Wait()

		f.delay = time.Hour
		began := time.Now()
		if expect(t, h, "/", 503, "deadline exceeded"); time.Since(began) != statusTimeout {
			t.Errorf("it waited for %v", time.Since(began))
		}
	})
}
