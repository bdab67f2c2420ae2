package rangetest_test

import (
	"testing"

	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// A write survives its leader's loss of power in the middle of a move.
func ExampleRun() {
	// In your own package, this is func TestCrashInMidMove(t *testing.T).
	_ = func(t *testing.T) {
		rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 4, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
			ctx, db := t.Context(), kv.New(c.Client())
			if err := db.Put(ctx, []byte("colour"), []byte("teal")); err != nil {
				t.Fatal(err)
			}

			gate := c.PauseAt(rangetest.Step{Name: "leave"})
			moved := make(chan error)
			go func() {
				moved <- c.Client().Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{2, 3, 4}})
			}()
			<-gate.Reached()
			c.Crash(gate.Step().Store)
			c.Start(gate.Step().Store)
			gate.Release()
			t.Log("the move gave:", <-moved)

			if value, _, err := db.Get(ctx, []byte("colour")); err != nil || string(value) != "teal" {
				t.Errorf("got %q, %v", value, err)
			}
			// Run now checks that all replicas are identical, and that nothing is left behind.
		})
	}
}
