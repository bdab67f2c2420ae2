package store

import (
	"context"
	"testing"
	"time"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
)

// The disk fails to close if an iterator is open.
func TestSnapshotThatEndsDuringItsCountLeavesNoIterator(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.setAll(2000, 100)
		p.rest()
		p.setAll(5, 100) // Too few for a count in the background.
		p.rest()
		r := p.leader("")
		if r.size.Load().Doubt == 0 {
			t.Fatal("its size is exact")
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p.stores[0].cfg.Protocol = func() uint32 {
			cancel()
			time.Sleep(time.Millisecond)
			return 1
		}
		changes := []rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 2}}
		if _, err := learner.Change(ctx, r.Replica, r.Status().Desc, changes, learner.Options{}); err == nil {
			t.Error("a change that was cancelled succeeded")
		}
	})
}
