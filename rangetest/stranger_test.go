package rangetest_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var firstThree = []rangedesc.StoreID{1, 2, 3}

// restoreBesideS4 backs the cluster up, adds s4, and puts the backup back. Only s4
// is left running.
func (c kvCluster) restoreBesideS4() {
	c.set("old")
	copies := map[rangedesc.StoreID]rangetest.Copy{}
	for _, s := range firstThree {
		c.Stop(s)
		copies[s] = c.CopyDisks(s)
	}
	for _, s := range firstThree {
		c.Start(s)
	}
	c.AddNode("")
	c.set("new")
	time.Sleep(time.Second)
	for _, s := range firstThree {
		c.RestoreDisk(s, copies[s])
	}
}

func (c kvCluster) wantFirstThreeToServeTheBackup() {
	c.t.Helper()
	for _, s := range firstThree {
		c.Start(s)
	}
	c.want("old")
}

func TestNodeThatJoinedAfterTheBackupStopsARestoredClusterOnlyWhileItIsThere(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.restoreBesideS4()
		for range 2 { // The first meeting must teach them nothing.
			for _, s := range firstThree {
				err := c.TryStart(s)
				if !errors.Is(err, rangekit.ErrStaleStore) || !strings.Contains(err.Error(), "joined after the copy") {
					t.Fatalf("starting %v gave %v", s, err)
				}
			}
		}
		c.Destroy(4)
		c.wantFirstThreeToServeTheBackup()
	})
}

func TestNodeThatJoinedAfterTheBackupCondemnsNoRunningStore(t *testing.T) {
	for name, idTaken := range map[string]bool{"with an unknown ID": false, "with an ID that was given out again": true} {
		t.Run(name, func(t *testing.T) {
			runKV(t, rangetest.Options{Manual: true}, func(_ *testing.T, c kvCluster) {
				c.SkipCheck()
				c.restoreBesideS4()
				c.Stop(4)
				leftOver := c.CopyDisks(4)
				c.Destroy(4)
				c.wantFirstThreeToServeTheBackup()
				if idTaken {
					c.AddNode("")
					time.Sleep(time.Second)
				}
				_ = c.StartTwin(leftOver) // Whether it is stopped too does not matter.
				time.Sleep(time.Second)
				for _, s := range firstThree {
					c.Stop(s)
				}
				c.wantFirstThreeToServeTheBackup()
			})
		})
	}
}

// s3 has been down since the copy, so s4 is the only witness, and neither knows of it.
func TestOldCopyIsStoppedByAWitnessThatJoinedLater(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(_ *testing.T, c kvCluster) {
		c.set("old")
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.Crash(3)
		c.AddNode("")
		c.set("new")
		time.Sleep(time.Second)
		c.Crash(1)
		c.RestoreDisk(2, old)
		c.wantS2Refused()
		c.Start(1)
		c.Start(3)
		c.want("new")
		if !c.store(4).Live {
			c.t.Error("the witness has stopped")
		}
		c.Destroy(2)
	})
}
