package rangetest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/recovery"
)

// TestRecoveryTorture cuts the power of a whole tortured cluster in mid-flight,
// destroys most of it, and recovers the rest. The cluster must come to rest whole,
// and keep every acknowledged write where the plan says that nothing is lost.
func TestRecoveryTorture(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+seedCount()/2; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			x := newTorture(seed)
			defer x.report(t)
			o := rangetest.Options{Machine: ledger{}, Seed: seed, Nodes: 5, Large: seed%2 == 0, Events: rangekit.Events{Operation: x.noteOperation}}
			rangetest.Run(t, o, x.recoverFromDisaster)
		})
	}
}

func (x *torture) recoverFromDisaster(t *testing.T, c *rangetest.Cluster) {
	x.t, x.c, x.began, x.length = t, c, time.Now(), 4*time.Second
	random := x.random(0)
	step := pick(random, steps)
	x.disaster = func() {
		gate := c.PauseAt(rangetest.Step{Name: step})
		select {
		case <-gate.Reached():
		case <-time.After(2 * time.Second):
		}
		gate.Release()
		time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
		x.note("disaster after %s", step)
		for _, s := range c.Stores() {
			c.Crash(s)
		}
	}
	x.run()
	c.Heal()
	for range 2 + random.IntN(3) {
		c.Destroy(pick(random, c.Stores()))
	}
	plan := c.Recover()
	x.note("%v", plan)
	c.AddNode("")
	if err := c.Check(); err != nil {
		t.Fatal(err)
	}

	for i := range tortureKeys {
		key := tortureKey(i)
		value, err := x.access(c.Client(), access{key, "<end>"}, nil, time.Minute)
		if err != nil {
			t.Fatalf("writing %s after the recovery: %v", key, err)
		}
		if slices.ContainsFunc(plan.Ranges(), func(r recovery.Range) bool { return r.Loss != recovery.NoLoss && r.After.Span.Contains([]byte(key)) }) {
			continue
		}
		for _, op := range x.history {
			if out := op.Output.(outcome); op.Input.(access).key == key && !strings.HasPrefix(value, out.value) {
				t.Fatalf("%s was %q and is now %q, though the plan lost nothing there", key, out.value, value)
			}
		}
	}
}
