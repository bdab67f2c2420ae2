package publish_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// A client that has asked the index about one key knows the ranges beside it too. So it can
// locate those with no time to ask.
func TestIndexFollowsTheRangesAndItsNodes(t *testing.T) {
	voters := []rangedesc.StoreID{5, 6, 7}
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 7, Manual: true, Voters: voters}, func(t *testing.T, c *rangetest.Cluster) {
		check := func(when, want string) {
			time.Sleep(5 * time.Second)
			client := c.Dial("")
			if _, err := client.Locate(t.Context(), nil); err != nil {
				t.Fatal(err)
			}
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			if span, err := client.Locate(ended, []byte("z")); err != nil || fmt.Sprint(span) != want {
				t.Errorf("%s, z is in %v (%v), want %s", when, span, err, want)
			}
		}
		split := func(key string) {
			if err := c.Client().Split(t.Context(), []byte(key)); err != nil {
				t.Fatal(err)
			}
		}
		split("m")
		check("after a split", `["m", max)`)
		split("t")
		check("after another", `["t", max)`)
		for id := range rangedesc.StoreID(3) {
			c.Crash(id + 1)
			c.Start(id + 1)
		}
		check("after the index nodes restarted", `["t", max)`)
		for id := range rangedesc.StoreID(3) {
			c.Crash(id + 1)
		}
		check("after they died", `["t", max)`)
	})
}
