package rangetest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// A store's journal and its Pebble are synced apart. Here Pebble lags far behind,
// and the power goes as soon as the last write is acknowledged.
func TestAcknowledgedWritesOutlastALaggingPebble(t *testing.T) {
	const lag = 900 * time.Millisecond
	for name, story := range map[string]struct {
		writes int
		before func(*testing.T, *rangetest.Cluster) error
	}{
		"the journal goes round": {writes: 100},
		"to a new range": {writes: 1, before: func(t *testing.T, c *rangetest.Cluster) error {
			return c.Client().Split(t.Context(), []byte("g"))
		}},
	} {
		for seed := range uint64(6) {
			t.Run(fmt.Sprint(name, "/seed=", seed), func(t *testing.T) {
				t.Parallel()
				rangetest.Run(t, rangetest.Options{Machine: ledger{}, Manual: true, Nodes: 1, Seed: seed}, func(t *testing.T, c *rangetest.Cluster) {
					g := &guest{Cluster: c, t: t}
					if c.SkewSyncs(0, lag); story.before != nil {
						g.must(story.before(t, c))
					}
					write := rangekit.Request{Span: rangedesc.Point([]byte("k")), Payload: []byte("x")}
					for range story.writes {
						_, err := c.Client().Write(t.Context(), write)
						g.must(err)
					}
					c.Crash(1)
					c.SkewSyncs(0, 0)
					c.Start(1)
					got, err := c.Client().Read(t.Context(), write)
					if g.must(err); strings.Count(string(got), "x") != story.writes {
						t.Errorf("%d of %d writes are left", strings.Count(string(got), "x"), story.writes)
					}
				})
			})
		}
	}
}
