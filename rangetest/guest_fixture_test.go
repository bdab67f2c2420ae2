package rangetest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

type (
	guestApply = func(rangekit.ReadWriter) ([]byte, error)
	guestQuery = func(rangekit.Reader) ([]byte, error)
)

// guest is a cluster and its machine, whose commands and queries are the test's
// own functions. A payload starts with the name of one.
type guest struct {
	*rangetest.Cluster
	t         *testing.T
	client    *rangekit.Client
	functions sync.Map
	named     atomic.Int64
	snapshots atomic.Int64 // That have arrived since the test began.

	mu    sync.Mutex
	halts []rangekit.HaltEvent
}

const guestNameBytes = 8

func (g *guest) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	f, _ := g.functions.Load(string(cmd[:guestNameBytes]))
	return f.(guestApply)(rw)
}

func (g *guest) Query(r rangekit.Reader, query []byte) ([]byte, error) {
	f, _ := g.functions.Load(string(query))
	return f.(guestQuery)(r)
}

func runGuest(t *testing.T, o rangetest.Options, test func(*testing.T, *guest)) {
	t.Helper()
	t.Parallel()
	g := new(guest)
	o.Machine, o.Manual = g, true
	o.Events.Halt = func(e rangekit.HaltEvent) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.halts = append(g.halts, e)
	}
	o.Events.Snapshot = func(e rangekit.SnapshotEvent) {
		if !e.Sent && e.Err == nil {
			g.snapshots.Add(1)
		}
	}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		g.Cluster, g.t, g.client = c, t, c.Client()
		g.snapshots.Store(0)
		test(t, g)
		g.wantHalts()
	})
}

func guestRequest[F guestApply | guestQuery](g *guest, span rangedesc.Span, f F) rangekit.Request {
	name := fmt.Sprintf("%0*d", guestNameBytes, g.named.Add(1))
	g.functions.Store(name, f)
	return rangekit.Request{Span: span, Payload: []byte(name)}
}

func (g *guest) point(key string) rangedesc.Span { return rangedesc.Point([]byte(key)) }

func (g *guest) span(start, end string) rangedesc.Span {
	return rangedesc.Span{Start: []byte(start), End: []byte(end)}
}

func (g *guest) write(span rangedesc.Span, f guestApply) error {
	_, err := g.client.Write(g.t.Context(), guestRequest(g, span, f))
	return err
}

func (g *guest) read(span rangedesc.Span, f guestQuery) (string, error) {
	out, err := g.client.Read(g.t.Context(), guestRequest(g, span, f))
	return string(out), err
}

func (g *guest) setting(key, value string) rangekit.Request {
	return guestRequest(g, g.point(key), func(rw rangekit.ReadWriter) ([]byte, error) { return nil, rw.Set([]byte(key), []byte(value)) })
}

// set has an ID, so that it outlasts a change of leader.
func (g *guest) set(key, value string) {
	g.t.Helper()
	r := g.setting(key, value)
	r.ID = r.Payload
	_, err := g.client.Write(g.t.Context(), r)
	g.must(err)
}

func (g *guest) want(key, want string) {
	g.t.Helper()
	got, err := g.read(g.point(key), func(r rangekit.Reader) ([]byte, error) {
		value, _, err := r.Get([]byte(key))
		return value, err
	})
	if got != want || err != nil {
		g.t.Errorf("%q is %.40q, %v, want %.40q", key, got, err, want)
	}
}

func (g *guest) must(err error) {
	if err != nil {
		g.t.Helper()
		g.t.Fatal(err)
	}
}

func (g *guest) wantError(err, class error, text string) {
	if err == nil || class != nil && !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		g.t.Helper()
		g.t.Errorf("got the error %.300v, want one of class %v that says %q", err, class, text)
	}
}

func (g *guest) split(key string) { g.t.Helper(); g.must(g.client.Split(g.t.Context(), []byte(key))) }

func (g *guest) relocate(key string, voters ...rangedesc.StoreID) error {
	return g.client.Relocate(g.t.Context(), []byte(key), rangedesc.Placement{Voters: voters})
}

func (g *guest) ranges() []rangekit.RangeInfo {
	g.t.Helper()
	ranges, err := g.client.Ranges(g.t.Context(), rangedesc.Span{})
	g.must(err)
	return ranges
}

func (g *guest) bounce(stores ...rangedesc.StoreID) {
	for _, s := range stores {
		g.Crash(s)
	}
	for _, s := range stores {
		g.Start(s)
	}
}

func (g *guest) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(g.t.Context(), d)
	g.t.Cleanup(cancel)
	return ctx
}

// wantHalts checks the halts since the last call, in order of store. Of each it
// compares the store, the range, and a part of the error's text.
func (g *guest) wantHalts(want ...rangekit.HaltEvent) {
	g.t.Helper()
	time.Sleep(time.Second)
	g.mu.Lock()
	defer g.mu.Unlock()
	slices.SortFunc(g.halts, func(a, b rangekit.HaltEvent) int { return int(a.Store - b.Store) })
	if !slices.EqualFunc(g.halts, want, func(a, b rangekit.HaltEvent) bool {
		return a.Store == b.Store && a.Range == b.Range && strings.Contains(a.Err.Error(), b.Err.Error()) &&
			(a.Range == 0 || errors.Is(a.Err, rangekit.ErrHalt))
	}) {
		g.t.Errorf("got the halts %.200v, want %v", g.halts, want)
	}
	g.halts = nil
}

// skipVolumeIfShort is for a test that must write tens of MiB to reach a bound. Each sync of a
// disk in memory copies its file, which takes minutes under the race detector.
func skipVolumeIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it writes many bytes")
	}
}
