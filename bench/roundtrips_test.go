package main

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// In virtual time little but the network takes any, so a move's time counts its round
// trips. The caller is on the leader's node.
func TestRoundTrips(t *testing.T) {
	const roundTrip = 30 * time.Millisecond
	count := func(d time.Duration) float64 { return float64(d.Round(roundTrip/2)) / float64(roundTrip) }
	for _, move := range []struct {
		name string
		to   []rangedesc.StoreID
		most float64
	}{
		// One each to add, fill, ping the quorum, swap, leave and remove. The ping is free
		// when the answers to a heartbeat are already on their way.
		{"follower", []rangedesc.StoreID{1, 2, 4}, 6},
		// Also half to tell the new leader to stand, one for its votes, one for its first
		// entry, and half for its answer to the caller.
		{"leader", []rangedesc.StoreID{4, 2, 3}, 9},
	} {
		t.Run(move.name, func(t *testing.T) {
			var mu sync.Mutex
			var steps []string
			events := rangekit.Events{Step: func(e rangekit.StepEvent) {
				mu.Lock()
				defer mu.Unlock()
				steps = append(steps, fmt.Sprint(e.Step, " ", count(e.Duration)))
			}}
			rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 4, Events: events}, func(t *testing.T, c *rangetest.Cluster) {
				node, key := c.Node(1), keyOf(0)
				c.SetWeather(rangetest.Weather{Delay: roundTrip / 2})
				if err := kv.New(node.Client).Put(t.Context(), key, key); err != nil {
					t.Fatal(err)
				}
				mu.Lock()
				steps = nil
				mu.Unlock()

				took, err := timed(func() error { return node.Relocate(t.Context(), key, rangedesc.Placement{Voters: move.to}) })
				if err != nil {
					t.Fatal(err)
				}
				mu.Lock()
				defer mu.Unlock()
				trips := count(took)
				t.Logf("%v round trips of %v: %s", trips, roundTrip, strings.Join(steps, ", "))
				if trips > move.most {
					t.Errorf("its steps need only %v", move.most)
				}
			})
		})
	}
}
