package rangetest_test

import (
	"testing"
	"time"

	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/recovery"
)

// The copy is never started, so only what its peers have heard gives it away. They
// are a quorum, but it must not vote beside them.
func TestRecoveryRewritesARangeWithAReplicaOnAnOldCopy(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		old := c.CopyDisks(2)
		c.set("new")
		time.Sleep(time.Second)
		c.RestoreDisk(2, old)
		if ranges := c.Recover().Ranges(); len(ranges) != 1 || ranges[0].Loss != recovery.NoLoss {
			t.Errorf("the plan has %+v", ranges)
		}
		c.want("new")
	})
}

func TestRecoveryKnowsAnOldCopyWhoseWitnessIsLost(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.Crash(3)
		c.set("new")
		c.RestoreDisk(2, old)
		c.wantS2Refused()
		c.Destroy(1)
		if ranges := c.Recover().Ranges(); len(ranges) != 1 || ranges[0].Loss != recovery.RecentWrites {
			t.Errorf("the plan has %+v", ranges)
		}
	})
}
