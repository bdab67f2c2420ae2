package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

func TestProbesAnswerWithTheCause(t *testing.T) {
	t.Parallel()
	open := func(dir string, join ...string) *rangekit.Node {
		n, err := rangekit.Open(t.Context(), rangekit.Options{Dirs: []string{dir}, Join: join, Machine: kv.Machine{}, Manual: true})
		must(t, err)
		t.Cleanup(func() { must(t, n.Close()) })
		return n
	}
	dir := t.TempDir()
	must(t, rangekit.Init(dir))
	first := open(dir)

	site, err := newWebsite(t.Context(), "127.0.0.1:0")
	must(t, err)
	site.addProbes(first)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- site.serve(ctx, first.Client, slog.New(slog.DiscardHandler)) }()
	defer func() {
		stop()
		must(t, <-served)
	}()
	url := "http://" + site.listener.Addr().String()
	awaitReadiness := func(want string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for !strings.Contains(fmt.Sprint(first.Ready(ctx)), want) {
			must(t, ctx.Err())
			time.Sleep(10 * time.Millisecond)
		}
	}

	awaitReadiness("<nil>")
	fetch(t, url+"/readyz", "", http.StatusOK, "ok\n")

	second := open(t.TempDir(), first.Addr())
	must(t, first.Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2}}))
	must(t, second.Close())
	awaitReadiness("cut off")
	fetch(t, url+"/readyz", "", http.StatusServiceUnavailable, "r1: the replica on s1 is cut off from a quorum\n")
	fetch(t, url+"/healthz", "", http.StatusOK, "ok\n")

	must(t, first.Close())
	fetch(t, url+"/healthz", "", http.StatusServiceUnavailable, "the node is closed\n")
}
