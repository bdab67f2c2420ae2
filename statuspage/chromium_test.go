//go:build chromium

package statuspage

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

var screenshot = flag.String("screenshot", "", "write a picture of the troubled cluster's page to this `file`")

// visit opens h under a prefix. At the test's end, it checks that the browser asked
// for nothing else, and had no complaint.
func visit(t *testing.T, h http.Handler) *browser {
	mux := http.NewServeMux()
	mux.Handle("/ops/ranges/", http.StripPrefix("/ops/ranges", h))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	b, url := newBrowser(t), server.URL+"/ops/ranges/"
	t.Cleanup(func() {
		if len(b.logged) > 0 || len(b.requests) == 0 || slices.ContainsFunc(b.requests, func(r string) bool { return !strings.HasPrefix(r, url) }) {
			t.Errorf("the browser logged %q, and asked for %q", b.logged, b.requests)
		}
	})
	b.open(url)
	return b
}

func (b *browser) sees(selector string, wants ...string) {
	b.t.Helper()
	text := b.eval(fmt.Sprintf("document.querySelector(%q).innerText", selector))
	for _, want := range wants {
		if !strings.Contains(text, want) {
			b.t.Errorf("%s lacks %q:\n%s", selector, want, text)
		}
	}
}

func (b *browser) holds(expression string) {
	b.t.Helper()
	if b.eval(expression) != "true" {
		b.t.Errorf("not true: %s", expression)
	}
}

const fitsWindow = `document.documentElement.scrollWidth <= innerWidth`

// troubledCluster is six real nodes, of which two have gone, with a slow snapshot
// on its way.
func troubledCluster(t *testing.T) *rangekit.Client {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	var nodes []*rangekit.Node
	var join []string
	for i := range 6 {
		dir := t.TempDir()
		if i == 0 {
			must(t, rangekit.Init(dir))
		}
		node, err := rangekit.Open(ctx, rangekit.Options{
			Dirs: []string{dir}, Join: join, Machine: kv.Machine{}, Manual: true,
			Locality: fmt.Sprintf("region=eu,zone=%c", 'a'+i/2), SnapshotRate: 256 << 10, CacheBytes: 8 << 20,
		})
		must(t, err)
		t.Cleanup(func() { must(t, node.Close()) })
		nodes, join = append(nodes, node), append(join, node.Addr())
	}
	var moving sync.WaitGroup
	t.Cleanup(func() { cancel(); moving.Wait() })

	c := nodes[0].Client
	on := func(voters ...rangedesc.StoreID) rangedesc.Placement { return rangedesc.Placement{Voters: voters} }
	must(t, c.SetPolicy(ctx, rangekit.Policy{DeadAfter: time.Second}))
	for i, r := range []struct {
		start string
		on    rangedesc.Placement
		kib   int
	}{
		{"", on(1, 2, 3), 90}, {"carts/", on(2, 3, 4), 310}, {"events/", on(3, 1, 5), 870}, {"events/login/", on(4, 1, 2), 640},
		{"images/", on(1, 2, 3), 8 << 10}, {"orders/", on(4, 5, 6), 520}, {"orders/\x80", on(2, 4, 6), 480},
		{"sessions/", rangedesc.Placement{Voters: []rangedesc.StoreID{3, 4, 1}, NonVoters: []rangedesc.StoreID{2}}, 150},
		{"users/", on(1, 3, 6), 730}, {"users/m", on(4, 2, 1), 690},
	} {
		key, value := []byte(r.start), make([]byte, 64<<10)
		if i > 0 {
			must(t, c.Split(ctx, key))
		}
		must(t, c.Relocate(ctx, key, r.on))
		for left := r.kib << 10; left > 0; left -= len(value) {
			_, _ = rand.Read(value)
			must(t, kv.New(c).Put(ctx, fmt.Append(key, left), value[:min(left, len(value))]))
		}
	}
	must(t, nodes[4].Close())
	must(t, nodes[5].Close())
	moving.Go(func() { _ = c.Relocate(ctx, []byte("images/"), on(1, 2, 4)) }) // The test's end cancels it.
	return c
}

func TestChromiumShowsWhyRangesAreStuck(t *testing.T) {
	b := visit(t, Handler(troubledCluster(t)))
	b.click(".when a")
	for b.eval(`document.querySelector("progress")?.position > 0.1 && document.querySelector("#problems")?.innerText.includes("s5 is dead, s6 is dead")`) != "true" {
		b.follow(func() {}) // The page refreshes itself.
	}
	b.click(".when a")
	b.sees("h1", "1 range cannot serve")
	b.sees("#problems", "No quorum: 1 of 3 voters live", "2 of 3 voters live (s6 is dead)")
	b.sees("#changes [aria-current]", "fill")
	b.holds(`document.querySelector("#changes").getBoundingClientRect().bottom < innerHeight`)
	b.holds(`getComputedStyle(document.querySelector("main")).display == "grid"`) // The policy admits the style.
	b.holds(`document.querySelectorAll(".picture [title=learner]").length == 1`)
	if *screenshot != "" {
		must(t, os.WriteFile(*screenshot, b.screenshot(), 0o644))
	}
	b.click("#changes td a")
	b.sees("#replicas", "learner")
	b.sees("#history", "split", "s4(learner)")
}

func TestChromiumFindsOneOfTenThousandRanges(t *testing.T) {
	f := newFake(10_000)
	f.status.Ranges[7776].Unavailable = true
	b := visit(t, newHandler(f))
	b.holds(`document.querySelectorAll("*").length < 2000 && ` + fitsWindow)
	b.click(".strip .unavailable")
	b.sees("tr:target", "r7777", "unavailable")
	b.click("[rel=next]")
	b.sees(".foot nav", "7,801–7,850 of 10,000")
	b.eval(`document.querySelector("input").focus()`)
	call[object](b, "Input.insertText", object{"text": "k04242"})
	b.click("button")
	b.sees(".picture tbody", "r4243")
}

func TestChromiumShowsKeysAsText(t *testing.T) {
	b := visit(t, newHandler(hostileFake()))
	for _, link := range []string{"#problems td a", ".brand"} {
		b.click(link)
		b.sees("main", hostile)
		b.holds(`document.querySelector("script, img") == null`)
		for _, width := range []int{400, 1280} {
			b.resize(width, 800)
			b.holds(fitsWindow)
		}
	}
}
