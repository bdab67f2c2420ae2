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
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// Each case starts on four nodes with this layout, led by s1.
const powerBefore = `[min, "m") [s1 s2 s3], ["m", max) [s1 s2 s3]`

// powerCase is an operation to cut the power in. Writes go on beside it.
type powerCase struct {
	name      string
	large     bool
	prepare   func(*outage)
	run       func(*outage) error
	after     string // The layout if it takes effect.
	fails     bool   // It does, when the power stays on.
	steps     string
	recipient rangedesc.StoreID // Of its snapshot.
}

func powerCases() []powerCase {
	replace := func(old rangedesc.StoreID) func(*outage) error {
		return func(x *outage) error {
			_, err := x.c.Client().ChangeReplicas(x.t.Context(), x.left,
				rangedesc.Change{Type: rangedesc.AddVoter, StoreID: 4}, rangedesc.Change{Type: rangedesc.RemoveVoter, StoreID: old})
			return err
		}
	}
	split := func(x *outage) error { return x.c.Client().Split(x.t.Context(), []byte("c"), []byte("f")) }
	merge := func(x *outage) error { return x.c.Client().Merge(x.t.Context(), nil) }
	const (
		moved  = `[min, "m") [s1 s2 s4], ["m", max) [s1 s2 s3]`
		cut    = `[min, "c") [s1 s2 s3], ["c", "f") [s1 s2 s3], ["f", "m") [s1 s2 s3], ["m", max) [s1 s2 s3]`
		merged = `[min, max) [s1 s2 s3]`
	)
	return []powerCase{
		{name: "write", run: func(*outage) error { return nil }, after: powerBefore},
		{name: "change by small snapshot", run: replace(3), after: moved, steps: "check add fill swap leave remove", recipient: 4},
		{name: "change by streamed snapshot", large: true, run: replace(3), after: moved, steps: "fill swap", recipient: 4},
		{
			name: "change of the leader", run: replace(1), after: `[min, "m") [s2 s3 s4], ["m", max) [s1 s2 s3]`,
			steps: "check add fill swap hand-over leave remove", recipient: 4,
		},
		{name: "split", run: split, after: cut, steps: "split"},
		{name: "merge", run: merge, after: merged, steps: "collocate begin freeze await commit"},
		{
			name: "aborted merge", run: merge, after: merged, fails: true, steps: "abort thaw clear",
			prepare: func(x *outage) {
				x.c.DropMessages(func(m rangetest.Message) bool { return m.To == 3 && m.Range != x.left.RangeID })
			},
		},
		{
			name: "catch-up by small snapshot", run: (*outage).catchUp, after: powerBefore, recipient: 3,
			prepare: func(x *outage) { x.leaveBehind(4<<20, func() {}) },
		},
		{
			name: "catch-up by streamed snapshot over a split", large: true, run: (*outage).catchUp, after: cut, recipient: 3,
			prepare: func(x *outage) { x.leaveBehind(4<<10, func() { x.must(split(x)) }) },
		},
	}
}

// TestPowerLoss cuts the power at every step and at every sync of each operation.
func TestPowerLoss(t *testing.T) {
	for _, op := range powerCases() {
		victims := []powerCut{{role: "leader", store: 1}, {role: "follower", store: 2}, {role: "all", store: 1, all: true}}
		if op.recipient != 0 {
			victims = append(victims, powerCut{role: "recipient", store: op.recipient}, powerCut{role: "all with the recipient", store: op.recipient, all: true})
		}
		if op.recipient == 4 && strings.HasSuffix(op.steps, "remove") && !strings.Contains(op.steps, "hand-over") {
			victims = append(victims, powerCut{role: "leaver", store: 3})
		}
		for _, cut := range victims {
			t.Run(op.name+"/"+cut.role, func(t *testing.T) {
				if testing.Short() && cut.role != "all" {
					t.Skip("a short run cuts the power only of all nodes at once, and only at steps")
				}
				t.Parallel()
				for i, step := range strings.Fields(op.steps) {
					if cut.step = step; (!cut.all || cut.store == 1) && !cut.try(t, op, i) {
						t.Errorf("the operation never came to %s", step)
					}
				}
				if testing.Short() {
					return
				}
				for cut.step, cut.sync = "", 1; cut.try(t, op, cut.sync); cut.sync++ {
				}
				if cut.sync == 1 {
					t.Errorf("%v never synced", cut.store)
				}
				t.Logf("%d syncs", cut.sync-1)
			})
		}
	}
}

// powerCut is where the power goes: at a step, or else at a store's nth sync.
type powerCut struct {
	role  string
	store rangedesc.StoreID
	all   bool
	step  string
	sync  int
}

// outage is one run.
type outage struct {
	t        *testing.T
	c        *rangetest.Cluster
	left     rangedesc.Descriptor
	received atomic.Int32 // Snapshots, by the case's recipient.

	mu     sync.Mutex
	writes []outageWrite
}

type outageWrite struct {
	rangekit.Request
	result string
	err    error
}

var outageKeys = []string{"a", "g", "z"}

// try runs op, and reports whether it met the cut.
func (cut powerCut) try(t *testing.T, op powerCase, seed int) (met bool) {
	x := new(outage)
	o := rangetest.Options{Machine: ledger{}, Manual: true, Nodes: 4, Large: op.large, Seed: uint64(seed)}
	o.Events.Snapshot = func(e rangekit.SnapshotEvent) {
		if !e.Sent && e.To == op.recipient && e.Err == nil && e.Bytes > 0 {
			x.received.Add(1)
		}
	}
	defer func() {
		if t.Failed() {
			t.Fatalf("the power was to go at %+v", cut)
		}
	}()
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		x.t, x.c = t, c
		x.setUp(op)
		c.SkewSyncs([]time.Duration{0, 0, time.Millisecond}[seed%3], []time.Duration{0, time.Millisecond, 0}[seed%3])
		// Every other run, the rest have time to elect a leader and go on alone.
		var err error
		if met, err = x.strike(cut, op, time.Duration(seed%2)*4*time.Second); !met {
			if (err != nil) != op.fails || op.recipient != 0 && x.received.Load() == 0 {
				t.Errorf("undisturbed, it gave %v, with %d snapshots", err, x.received.Load())
			}
		}
		// Whatever has been answered must outlast the loss of every node right now.
		x.restart(0)
		c.SharePower()
		c.Crash(1)
		x.restart(0)
		x.must(c.Check())
		x.judgeLayout(op, err)
		x.judgeWrites()
	})
	return met
}

func (x *outage) must(err error) {
	if err != nil {
		x.t.Helper()
		x.t.Fatal(err)
	}
}

func (x *outage) setUp(op powerCase) {
	x.must(x.c.Client().Split(x.t.Context(), []byte("m")))
	x.writeAll("old")
	ranges, err := x.c.Client().Ranges(x.t.Context(), rangedesc.Span{})
	x.must(err)
	if x.left = ranges[0].Desc; x.layout() != powerBefore || ranges[0].Leader != 1 {
		x.t.Fatalf("it starts with %v", ranges)
	}
	if op.prepare != nil {
		op.prepare(x)
	}
	x.received.Store(0)
}

// leaveBehind cuts s3 off until the left range's log, padded by so many bytes, no
// longer reaches it.
func (x *outage) leaveBehind(padding int, meanwhile func()) {
	x.c.Partition(3)
	x.writeAll("missed")
	meanwhile()
	x.writeAll("missed too")
	tooWide := rangekit.Request{Span: rangedesc.Span{Start: []byte("a")}, Payload: make([]byte, padding)}
	if _, err := x.c.Node(1).Write(x.t.Context(), tooWide); !errors.Is(err, rangekit.ErrSpansRanges) {
		x.t.Fatalf("padding the log gave %v", err)
	}
	time.Sleep(3 * time.Second)
}

func (x *outage) catchUp() error {
	x.c.Heal()
	time.Sleep(3 * time.Second)
	return nil
}

// writeAll writes to every key at once, with an ID and then without.
func (x *outage) writeAll(tag string) {
	var writers sync.WaitGroup
	for _, key := range outageKeys {
		writers.Go(func() {
			for _, id := range []string{tag, ""} {
				w := outageWrite{Span: rangedesc.Point([]byte(key)), Payload: fmt.Appendf(nil, "<%s/%s>", tag, id), ID: []byte(id)}
				result, err := x.c.Client().Write(context.Background(), w.Request)
				w.result, w.err = string(result), err
				x.mu.Lock()
				x.writes = append(x.writes, w)
				x.mu.Unlock()
			}
		})
	}
	writers.Wait()
}

// strike runs op and the writes, with the cut, until all have their answers.
func (x *outage) strike(cut powerCut, op powerCase, downFor time.Duration) (met bool, err error) {
	var reached <-chan struct{}
	var gate *rangetest.Gate
	if cut.all {
		x.c.SharePower()
	}
	if cut.step != "" {
		gate = x.c.PauseAt(rangetest.Step{Range: x.left.RangeID, Name: cut.step})
		reached = gate.Reached()
	} else {
		x.c.CrashAtSync(cut.store, cut.sync)
	}
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		var traffic sync.WaitGroup
		traffic.Go(func() { x.writeAll("new") })
		err = op.run(x)
		traffic.Wait()
	}()
	for done := false; !done; {
		select {
		case <-reached:
			if cut.role == "leader" { // It may have handed over.
				cut.store = gate.Step().Store
			}
			x.c.Crash(cut.store)
			synctest.Wait()
			gate.Release()
			reached = nil
		case <-answered:
			done = true
			time.Sleep(10 * time.Millisecond) // The slower replicas have syncs to come.
		case <-time.After(50 * time.Millisecond):
		}
		if !x.c.Running(cut.store) {
			met = true
			x.restart(downFor)
		}
	}
	x.c.CrashAtSync(cut.store, 0)
	return met, err
}

// restart starts whichever nodes are down, after a while.
func (x *outage) restart(after time.Duration) {
	synctest.Sleep(after)
	for _, s := range x.c.Stores() {
		x.c.Start(s)
	}
}

func (x *outage) layout() string {
	ranges, err := x.c.Client().Ranges(x.t.Context(), rangedesc.Span{})
	x.must(err)
	var parts []string
	for _, r := range ranges {
		parts = append(parts, fmt.Sprint(r.Desc.Span, " ", slices.Sorted(slices.Values(r.Desc.Placement(0).Voters))))
	}
	return strings.Join(parts, ", ")
}

func (x *outage) judgeLayout(op powerCase, answer error) {
	allowed := []string{powerBefore}
	if answer == nil {
		allowed = []string{op.after}
	} else if errors.Is(answer, rangekit.ErrAmbiguous) {
		allowed = append(allowed, op.after)
	}
	if got := x.layout(); !slices.Contains(allowed, got) {
		x.t.Errorf("the answer was %v, and the ranges are %s", answer, got)
	}
}

func (x *outage) judgeWrites() {
	client, ctx := x.c.Client(), x.t.Context()
	for _, w := range x.writes {
		before, err := client.Read(ctx, w.Request)
		x.must(err)
		switch times := strings.Count(string(before), string(w.Payload)); {
		case w.err == nil && !strings.HasPrefix(string(before), w.result):
			x.t.Errorf("the acknowledged write %s to %v is lost: it gave %q, and the value is %q", w.Payload, w.Span, w.result, before)
		case times > 1, times == 1 && w.err != nil && !errors.Is(w.err, rangekit.ErrAmbiguous):
			x.t.Errorf("the write %s to %v gave %v, and the value is %q", w.Payload, w.Span, w.err, before)
		}
		if len(w.ID) > 0 {
			again, err := client.Write(ctx, w.Request)
			if x.must(err); strings.Count(string(again), string(w.Payload)) != 1 || w.err == nil && string(again) != w.result {
				x.t.Errorf("the write %s to %v gave %q, %v, and sent again %q", w.Payload, w.Span, w.result, w.err, again)
			}
		}
	}
}
