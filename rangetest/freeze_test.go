package rangetest_test

import (
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/scatter"
)

// A freeze needs no turn, so it can land on a range that a move already owns. The
// move must end in the error that its caller plans again for.
func TestMoveWaitsOutAMerge(t *testing.T) {
	t.Run("of a scatter", func(t *testing.T) {
		moveDuringMerge(t, func(g *guest, router *route.Router, r scatter.Range) (rangedesc.Descriptor, error) {
			return route.Mover{Router: router}.Move(g.t.Context(), r, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 4}}, learner.Options{})
		})
	})
	t.Run("of a caller", func(t *testing.T) {
		moveDuringMerge(t, func(g *guest, _ *route.Router, r scatter.Range) (rangedesc.Descriptor, error) {
			return g.client.ChangeReplicas(g.t.Context(), r.Desc, rangedesc.Change{Type: rangedesc.AddVoter, StoreID: 4})
		})
	})
}

func moveDuringMerge(t *testing.T, move func(*guest, *route.Router, scatter.Range) (rangedesc.Descriptor, error)) {
	runGuest(t, rangetest.Options{Nodes: 4}, func(t *testing.T, g *guest) {
		ctx, router := t.Context(), g.DialRouter()
		defer router.Close()
		g.must(g.client.Split(ctx, []byte("m")))
		right, err := router.Lookup(ctx, []byte("m"))
		g.must(err)
		pause := func(step string) *rangetest.Gate { return g.PauseAt(rangetest.Step{Name: step}) }
		freeze, add, commit := pause("freeze"), pause("add"), pause("commit")
		merged, moved := make(chan error), make(chan error, 1)
		go func() { merged <- g.client.Merge(ctx, nil) }()
		<-freeze.Reached()
		go func() {
			_, err := move(g, router, right)
			moved <- err
		}()
		<-add.Reached()
		freeze.Release()
		<-commit.Reached()
		add.Release()
		time.Sleep(100 * time.Millisecond)
		commit.Release()
		g.must(<-merged)
		g.wantError(<-moved, rangekit.ErrDescriptorChanged, "")
	})
}
