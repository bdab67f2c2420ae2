//go:build chromium

package statuspage

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// These tests run one at a time. Their clusters are in real time, and would starve each other.

var screenshot = flag.String("screenshot", "", "write a picture of the troubled cluster's page to this `file`")

// troubledCluster is six nodes, of which two have gone, with a slow snapshot on its way
// and a reader at work.
func troubledCluster(t *testing.T) *cluster {
	c := newCluster(t, func(_ int, o *rangekit.Options) { o.SnapshotRate = 64 << 10 }, 1, 1, 1, 1, 1, 1)
	ctx := t.Context()
	must(t, c.SetPolicy(ctx, rangekit.Policy{DeadAfter: time.Second}))
	for _, r := range []struct {
		start string
		on    rangedesc.Placement
		kib   int
	}{
		{"", on(1, 2, 3), 90}, {"carts/", on(2, 3, 4), 310}, {"events/", on(3, 1, 5), 870}, {"events/login/", on(4, 1, 2), 640},
		{"images/", on(1, 2, 3), 8 << 10}, {"orders/", on(4, 5, 6), 520}, {"orders/\x80", on(2, 4, 6), 480},
		{"sessions/", rangedesc.Placement{Voters: []rangedesc.StoreID{3, 4, 1}, NonVoters: []rangedesc.StoreID{2}}, 150},
		{"users/", on(1, 3, 6), 730}, {"users/m", on(4, 2, 1), 690},
	} {
		c.place(r.start, r.on)
		c.fill(r.start, r.kib)
	}
	c.stop(5, 6)
	c.background.Go(func() { _ = c.Relocate(ctx, []byte("images/"), on(1, 2, 4)) }) // The test ends it.
	c.background.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			_, _, _ = kv.New(c.Client).Get(ctx, []byte("sessions/"))
		}
	})
	return c
}

func TestChromiumShowsWhyRangesAreStuck(t *testing.T) {
	c := troubledCluster(t)
	v := visit(t, Handler(c.Client))
	v.sees("#problems", "No quorum: 1 of 3 voters live (s5 is dead, s6 is dead)", "2 of 3 voters live (s6 is dead)",
		"Bring s5 and s6 back", "rangekit recover --help", "acknowledged writes may be lost")
	v.sees("h1", "1 range cannot serve")
	v.sees("#changes [aria-current]", "fill")
	v.sees("#changes", "to its deadline", "rangekit cancel KEY")
	v.holds(`$(".snapshot progress")?.position > 0`)
	v.holds(`inView("#changes") || $("#problems").textContent.includes("nearly full")`) // That is the test's own disk.
	v.holds(`getComputedStyle($("main")).display == "grid"`)                            // The policy admits the style.
	v.holds(`$$(".picture .cell [title=learner]").length == 1`)
	v.sees("#s5", "dead", "last heard")

	// Only the reader's range has load by now, or will once the writes have aged.
	v.sees("#hot-ranges tbody tr", `["sessions/", "users/")`)
	v.holds(`$("#hot-stores tbody a") && "★" + $("#hot-stores tbody a").text == $("#" + $("#hot-ranges tbody a")?.text + " .holders span")?.textContent`)
	v.holds(`$$(".heat svg").some(row => row.ariaLabel.includes('["sessions/"') && row.querySelector("rect"))`)
	v.sees("#s1", rangekit.Version(), "protocol", "free of")
	if *screenshot != "" {
		must(t, os.WriteFile(*screenshot, v.screenshot(), 0o644))
	}
	v.fitsWindows("troubled")
	v.resize(narrow, 800)
	v.holds(`$("#r1").scrollIntoView(), inView("#r1 .holders [title=leader]") && inView("#r1 .verdict")`)

	v.click("#changes td a")
	v.sees("#replicas", "learner")
	v.sees("#history", "add ↻ under way", "s4(learner)")
	must(t, c.Cancel(t.Context(), []byte("images/")))
	v.sees("#history tbody tr", "rolled back", rangekit.ErrCancelled.Error())

	// The time must allow for the learner to be added, and not for its snapshot.
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if err := c.Relocate(ctx, []byte("images/"), on(1, 2, 4)); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the slow move gave %v", err)
	}
	v.sees("#history tbody tr", "rolled back", "deadline")
	v.holds(`$$("#history td").every(td => td.offsetHeight < 100)`) // No column is squeezed to a few letters.
	v.fitsWindows("history")
}

func TestChromiumKeepsItsPlaceAsRangesFallSilent(t *testing.T) {
	c := newCluster(t, nil, 1, 1, 1, 1, 1)
	c.place("", on(1, 2, 3))
	first := c.place("m", on(4, 5))
	c.split("a%03d", 159)
	c.split("m%03d", 39)
	sought := c.rangeOf("m020")
	v := visit(t, Handler(c.Client))
	v.sees("#summary", "Ranges 200")

	v.click("[rel=next]") // Its address has a fragment.
	v.typeInto("[name=q]", "half typ")
	v.run(`window.row = $(".picture tbody tr:nth-child(30)"), row.scrollIntoView({block: "center"}), window.was = row.getBoundingClientRect().top`)
	loads := v.loads
	c.stop(4, 5)
	v.sees("#summary", "✕ 40 ranges cannot serve Ranges 200 Unavailable 40 ", "Stores live 3 of 5")
	v.sees("#problems", "No replica answers: 0 of 2 voters live")
	v.holds(`document.activeElement.name == "q" && document.activeElement.value == "half typ" && document.activeElement.selectionStart == 8`)
	v.holds(`row.isConnected && Math.abs(row.getBoundingClientRect().top - was) < 2`) // Though the problems came in above it.
	v.holds(`document.title.includes("40 ranges cannot serve")`)

	// What is selected, and what is typed inside the part that updates, outlast a change next to them.
	v.typeInto("[name=page]", "3")
	v.run(`getSelection().selectAllChildren(row.querySelector(".key")), window.selected = String(getSelection())`)
	must(t, c.Split(t.Context(), []byte("a060x")))
	v.sees(".picture", `"a060x"`)
	v.holds(`selected.includes("a079") && String(getSelection()) == selected && $("[name=page]").value == "3"`)
	if v.loads != loads {
		t.Error("the page was loaded again")
	}

	v.click(`#summary [href="?show=unavailable"]`)
	v.sees("#ranges", "1–40 of 40", "last heard")
	v.lacks("#ranges", "no node remembers")
	v.fitsWindows("silent")
	v.search("m020x")
	v.sees(".picture tbody", `holds "m020x" `+sought.String()+" ", "unavailable")
	must(t, c.Split(t.Context(), []byte("a060y")))
	v.sees("#summary", "Ranges 202") // A search goes on updating.
	v.open(v.url + "?range=" + first.String())
	v.sees("main", "unavailable", "Last heard", "No replica answers")
	v.lacks("main", "merged")
}

func TestChromiumSaysWhenItIsOld(t *testing.T) {
	c := newCluster(t, nil, 1)
	page := Handler(c.Client)
	var serving atomic.Pointer[http.Handler]
	serving.Store(&page)
	v := visit(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*serving.Load()).ServeHTTP(w, r) }))
	isOld := func(why string) {
		t.Helper()
		v.sees("#old", "Not up to date", "s old", why)
		v.holds(`inView("#old") && document.title.startsWith("Not up to date") && $("#r1") != null`)
	}
	const fresh = `$("#old").hidden && !$(".stale") && !document.title.startsWith("Not")`
	v.holds(fresh)

	v.run(`$("#pause").click()`)
	isOld("paused")
	v.run(`$("#pause").click()`)
	v.holds(fresh)

	// The request that hangs is never answered, so the page must give it up.
	serving.Store(new(http.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))))
	isOld("Waiting for the page's server")
	v.holds(`getComputedStyle($("main")).filter.includes("grayscale")`)
	v.fitsWindows("old")
	serving.Store(&page)
	v.holds(fresh)

	serving.Store(new(http.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<h1>Log in</h1>") }))))
	isOld("other than the page")
	serving.Store(&page)
	c.stop(1)
	isOld("The cluster did not answer")
	v.server.Close()
	isOld("server does not answer")
}

func TestChromiumFollowsADrainToItsEnd(t *testing.T) {
	c := newCluster(t, func(_ int, o *rangekit.Options) { o.Manual = false }, 1, 1, 1)
	ctx := t.Context()
	must(t, c.WaitReplicated(ctx))
	c.split("k%d", 5)
	v := visit(t, Handler(c.Client))

	// With no other node to take them, the replicas stay.
	c.background.Go(func() { _ = c.Drain(ctx, 3) }) // The drain goes on if this wait gives up.
	v.sees("#summary", "s3 ↻ draining, 0 of 6 replicas moved")
	v.fitsWindows("draining")
	c.add(1)
	v.sees("#summary", "s3 ✓ drained, safe to stop", "rangekit retire s3")
	c.stop(3)
	v.sees("#summary", "Every range is healthy Ranges", "drained, not running", "Stores live 3 of 3")
	must(t, c.Retire(ctx, 3))
	v.holds(`!$("#s3") && !$(".drain")`)
	v.sees("#summary", "Every range is healthy Ranges", "Stores live 3 of 3")

	// A store that died with its replicas has none once it is drained, whatever was last heard of it.
	c.add(1)
	c.stop(2)
	v.sees("#s2", "down", "last heard")
	must(t, c.Drain(ctx, 2))
	v.sees("#s2", "drained, not running")
	v.holds(`$("#s2 [data-label=Replicas]").textContent == "0"`)
	v.sees("#summary", "Every range is healthy Ranges", "Stores live 3 of 3")
}

func TestChromiumAdvisesOnFaultsOfLiveNodes(t *testing.T) {
	expiry := time.Now().Add(48 * time.Hour).UTC()
	config := selfSigned(t, expiry)
	c := newCluster(t, func(i int, o *rangekit.Options) {
		o.MachineName, o.TLS = "kv", config
		if i == 2 {
			o.Machine = faulty{hangs: t.Context()}
		}
	}, 1, 2, 1)
	ctx, store := t.Context(), kv.New(c.Client)
	c.place("", on(1, 2, 4))
	halted, stuck, alone, failed := c.place("b", on(1, 2, 4)), c.place("c", on(1, 2, 4)), c.place("d", on(4)), c.place("e", on(1, 3, 4))
	v := visit(t, Handler(c.Client))

	must(t, store.Put(ctx, []byte("b"), []byte("halt")))
	must(t, store.Put(ctx, []byte("c"), []byte("hang")))
	c.background.Go(func() { _ = store.Put(ctx, []byte("d"), []byte("halt")) }) // It has no other replica to answer.
	c.failDisk(3)
	must(t, store.Put(ctx, []byte("e"), []byte("1")))
	v.sees("#"+halted.String(), "halted")
	v.sees("#"+stuck.String(), "stuck")
	v.sees("#"+alone.String(), "unavailable")
	v.sees("#"+failed.String(), "under-replicated")
	v.sees("#problems", "The replica on s4 has halted: replica halted: "+hostile, "restart the node of s4", "disk of s4 waits for", "s3 has failed", "Mend the failure of s3")
	v.sees("#lag", stuck.String()+" on s4")
	v.sees("#s3", "failed", "injected error")
	v.sees("#s2", "live", "! "+expiry.Format(time.DateOnly))
	v.sees("#problem-s2", "Its certificate expires at "+expiry.Format(time.DateTime), "Renew")
	v.lacks("main", "recover")
	v.holds(`$$("script, img").length == 1`)
	v.fitsWindows("faults")
}

func TestChromiumTellsBoundsApart(t *testing.T) {
	c := newCluster(t, nil, 1)
	long := "tenants/" + strings.Repeat("語", 70)
	keys := []string{"1", "42", hostile + "\x00\xff\u202e" + strings.Repeat("w", 8000), long + "/0001", long + "/0002" + long, long + "/0003", "אבג", "דהו"}
	ids := map[string]string{}
	for _, key := range keys {
		must(t, c.Split(t.Context(), []byte(key)))
		ids[key] = c.rangeOf(key).String()
	}
	v := visit(t, Handler(c.Client))
	v.sees("#"+ids[long+"/0001"], `語/0001", "tenants/`, `語/0002tenants/`)
	v.lacks("#"+ids[long+"/0002"+long], `\x`, "\ufffd")
	v.sees(".picture", hostile[:16])
	v.holds(`$$("script, img").length == 1`)
	v.holds(fmt.Sprintf(`box("#%s .bound").right < box("#%[1]s .bound + .bound").left`, ids["אבג"]))
	v.fitsWindows("bounds")

	for _, key := range keys {
		v.open(v.url)
		v.search(v.run(fmt.Sprintf(`getSelection().selectAllChildren($("#%s .bound")), getSelection()`, ids[key])))
		v.holds(fmt.Sprintf(`$(".picture tr[id]").id == %q`, ids[key]))
	}
	v.search("9")
	v.sees(".picture tbody", "By ID r9 ", `By key: holds "9" `+ids["42"]+" ")
	v.search("r99999")
	v.sees("#ranges", "No range has the ID r99999")
	v.holds(`$(".picture") == null`)
	v.click("#as-key a")
	v.sees(".picture tbody", `By key: holds "r99999"`)

	v.open(v.url + "?range=" + ids[keys[2]])
	v.run(`$("summary").click()`)
	must(t, c.Split(t.Context(), []byte("n")))
	v.sees("#range", `Up to "n"`, "<script>alert(1)", `\x00\xff\u202ewww`) // An update leaves it open.
	v.fitsWindows("long")
}

func TestChromiumGetsAroundALargeCluster(t *testing.T) {
	c := newCluster(t, nil, 50, 50)
	for i := range rangedesc.StoreID(20) {
		c.place(fmt.Sprintf("a%02d", i), on(i+2, i+51))
	}
	c.place("k", on(1))
	c.split("k%04d", 4978)
	v := visit(t, Handler(c.Client))
	v.sees("#summary", "Ranges 5,000", "Stores live 100 of 100")
	v.sees("#"+c.rangeOf("a19").String(), "★", "s21", "s70")
	v.sees("#s100", "live")
	v.holds(`$$("*").length < 6000`)
	v.fitsWindows("large")

	// None of this needs the script.
	call[object](v.browser, "Emulation.setScriptExecutionDisabled", object{"value": true})
	v.open(v.url)
	v.holds(`inView("#reload") && !inView("#pause")`)
	v.typeInto("[name=page]", "77")
	v.click(".jump button")
	v.sees("#foot nav", "3,801–3,850 of 5,000")
	v.click("#foot nav a:last-child")
	v.sees("#foot nav", "4,951–5,000 of 5,000")
	for _, width := range []int{narrow, wide} {
		v.resize(width, 600)
		v.holds(`$(".picture tbody tr:nth-child(45)").scrollIntoView({block: "end"}), box(".picture").top < 0 && inView(".picture thead")`)
	}
	v.click(".strip a:nth-child(32)")
	v.holds(`inView("tr:target") && box("tr:target").top >= box(".picture thead").bottom`)
	v.search("k4242x")
	v.sees(".picture tbody", c.rangeOf("k4242").String())
}
