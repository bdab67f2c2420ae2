package rangetest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestRangesThatShrankWhileACallerPlacedThemMergeAfterwards(t *testing.T) {
	t.Parallel()
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 1}, func(t *testing.T, c *rangetest.Cluster) {
		const pairs = 40
		g, ctx, client := &guest{Cluster: c, t: t}, t.Context(), c.Client()
		rangesAfter := func(d time.Duration) int {
			time.Sleep(d)
			ranges, err := client.Ranges(ctx, rangedesc.Span{})
			g.must(err)
			return len(ranges)
		}
		g.must(client.SetPolicy(ctx, rangekit.Policy{Voters: 1, MaxRangeBytes: 1 << 10, MinRangeBytes: 300}))
		for i := range pairs {
			g.must(kv.New(client).Put(ctx, fmt.Append(nil, i), make([]byte, 100)))
		}
		split := rangesAfter(time.Minute)
		g.must(client.TransferLeader(ctx, nil, 1))
		time.Sleep(2 * time.Second) // The planner has seen that a caller is placing ranges.
		for i := range pairs {
			g.must(kv.New(client).Delete(ctx, fmt.Append(nil, i)))
		}
		if during, after := rangesAfter(5*time.Second), rangesAfter(time.Minute); split < 4 || during != split || after != 1 {
			t.Errorf("there were %d ranges, %d while a caller placed them, and %d afterwards", split, during, after)
		}
	})
}
