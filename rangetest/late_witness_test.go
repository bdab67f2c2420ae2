package rangetest_test

import (
	"testing"
	"time"

	"github.com/rangekit/rangekit/rangetest"
)

// The old copy has run beside s3, which knew no better, before s1 comes back.
func TestOldCopyThatALateWitnessStopsIsReplaced(t *testing.T) {
	runKV(t, rangetest.Options{Nodes: 4}, func(t *testing.T, c kvCluster) {
		c.must(c.Client().Drain(t.Context(), 4))
		c.set("old")
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.Crash(3)
		c.Crash(4)
		c.set("new")
		time.Sleep(time.Second)
		c.Crash(1)
		c.RestoreDisk(2, old)
		c.Start(2)
		c.Start(4)
		time.Sleep(time.Second)
		c.Start(1)
		c.Start(3)
		c.must(c.Client().Undrain(t.Context(), 4))
		c.wantReplaced(2)
		c.want("new")
		c.Destroy(2)
	})
}

// Every peer is a witness, but was down when the old copy started.
func TestOldCopyThatStartsFirstIsReplaced(t *testing.T) {
	runKV(t, rangetest.Options{Nodes: 4}, func(t *testing.T, c kvCluster) {
		c.must(c.Client().Drain(t.Context(), 4))
		old := c.CopyDisks(2)
		c.set("new")
		time.Sleep(time.Second)
		for _, s := range c.Stores() {
			c.Crash(s)
		}
		c.RestoreDisk(2, old)
		c.Start(2)
		c.Start(1)
		c.Start(3)
		c.Start(4)
		c.must(c.Client().Undrain(t.Context(), 4))
		c.wantReplaced(2)
		c.want("new")
		c.Destroy(2)
	})
}
