//go:build chromium

package statuspage

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var pictures = flag.String("pictures", "", "write pictures of the pages, wide and narrow, light and dark, to this `directory`")

// visitor is a browser on the page, which is mounted under a path in a server of the test's.
type visitor struct {
	*browser
	server *httptest.Server
	url    string
}

// visit opens h. At the test's end, it checks that the browser asked for nothing
// else, and had no complaint other than of an answer.
func visit(t *testing.T, h http.Handler) visitor {
	mux := http.NewServeMux()
	mux.Handle("/ops/ranges/", http.StripPrefix("/ops/ranges", h))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	v := visitor{newBrowser(t), server, server.URL + "/ops/ranges/"}
	t.Cleanup(func() {
		complaints := slices.DeleteFunc(v.logged, func(text string) bool { return strings.HasPrefix(text, "Failed to load resource") })
		strays := slices.ContainsFunc(v.requests, func(r string) bool { return !strings.HasPrefix(r, v.url) })
		if len(complaints) > 0 || len(v.requests) == 0 || strays {
			t.Errorf("the browser logged %q, and asked for %q", complaints, v.requests)
		}
	})
	v.open(v.url)
	return v
}

// text returns what an element shows, with single spaces.
func (v visitor) text(selector string) string {
	v.t.Helper()
	text := v.run(fmt.Sprintf(`$(%[1]q)?.checkVisibility() ? $(%[1]q).innerText : ""`, selector)) // A hidden element has an innerText too.
	return strings.Join(strings.Fields(text), " ")
}

// await waits for the page to bring itself up to date, until done. It fails with what selector shows.
func (v visitor) await(selector, want string, done func() bool) {
	v.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			v.t.Fatalf("%s never came to %s:\n%.3000s", selector, want, v.text(selector))
		}
	}
}

// sees waits until an element shows all of wants at once.
func (v visitor) sees(selector string, wants ...string) {
	v.t.Helper()
	v.await(selector, fmt.Sprintf("show %q", wants), func() bool {
		text := v.text(selector)
		return !slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(text, want) })
	})
}

func (v visitor) lacks(selector string, unwanted ...string) {
	v.t.Helper()
	v.await(selector, fmt.Sprintf("show something, and none of %q", unwanted), func() bool {
		text := v.text(selector)
		return text != "" && !slices.ContainsFunc(unwanted, func(part string) bool { return strings.Contains(text, part) })
	})
}

// helpers are in scope in the expressions of run and holds.
const helpers = `const $ = s => document.querySelector(s), $$ = s => [...document.querySelectorAll(s)], box = s => $(s)?.getBoundingClientRect() ?? {},
	inView = s => box(s).width > 0 && box(s).left >= 0 && box(s).right <= innerWidth && box(s).top >= 0 && box(s).bottom <= innerHeight;`

func (v visitor) run(expression string) string {
	v.t.Helper()
	return v.eval("(() => {" + helpers + "return (" + expression + ")})()")
}

// holds waits until an expression is true. On a busy machine any cluster has passing troubles,
// which the page shows, so no check takes the first look for the last.
func (v visitor) holds(expression string) {
	v.t.Helper()
	v.await("body", expression, func() bool { return v.run(expression) == "true" })
}

func (v visitor) search(text string) {
	v.t.Helper()
	v.typeInto("[name=q]", text)
	v.click("[role=search] button")
}

// fitsWindows checks that nothing sticks out of a window of any width. With -pictures it also takes those.
func (v visitor) fitsWindows(name string) {
	v.t.Helper()
	for _, width := range []int{narrow, 800, 1110, wide} {
		v.resize(width, 800)
		if v.run(`$$("section").every(s => s.scrollWidth <= s.clientWidth) && document.documentElement.scrollWidth <= innerWidth`) != "true" {
			v.t.Errorf("the page of %s does not fit %d px", name, width)
		}
		if *pictures == "" || width != narrow && width != wide {
			continue
		}
		for _, scheme := range []string{"dark", "light"} {
			call[object](v.browser, "Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
			must(v.t, os.WriteFile(filepath.Join(*pictures, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), v.screenshot(), 0o644))
		}
	}
}
