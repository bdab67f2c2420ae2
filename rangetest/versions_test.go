package rangetest_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestMachineVersionIsTheLowestOfAnyNodeThatIsNotRetired(t *testing.T) {
	runKV(t, rangetest.Options{Nodes: 4, MachineVersion: 1}, func(t *testing.T, c kvCluster) {
		want := func(want int) {
			t.Helper()
			for _, client := range []*rangekit.Client{c.Client(), c.Node(1).Client} {
				if got, err := client.MachineVersion(t.Context()); got != want || err != nil {
					t.Errorf("got version %d, %v, want %d", got, err, want)
				}
			}
		}
		for _, s := range c.Stores()[:3] {
			c.SetMachine(s, kv.Machine{}, 2)
			c.Stop(s)
			c.Start(s)
			want(1)
		}
		if s1, s4 := c.store(1), c.store(4); s1.MachineVersion != 2 || s4.MachineVersion != 1 || s1.Protocol != 2 {
			t.Errorf("the stores are %+v and %+v", s1, s4)
		}
		c.Stop(4)
		time.Sleep(6 * time.Minute) // Past DeadAfter.
		want(1)                     // It may come back.
		c.must(c.Client().Drain(t.Context(), 4))
		want(2)
		c.Start(4)
		want(1)
	})
}

func TestPolicyEditsAtOnceAllApplyOnce(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			runKV(t, rangetest.Options{Manual: true, Seed: seed}, func(t *testing.T, c kvCluster) {
				const editors = 12
				c.SetWeather(rangetest.Weather{Delay: time.Millisecond, Drop: 0.3}) // Streams break, so edits are sent again.
				var all sync.WaitGroup
				for range editors {
					all.Go(func() {
						ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
						defer cancel()
						err := c.Client().UpdatePolicy(ctx, func(p *rangekit.Policy) error {
							p.NonVoters++
							return nil
						})
						if err != nil {
							t.Error(err)
						}
					})
				}
				all.Wait()
				c.Heal()
				if p, err := c.Client().Policy(t.Context()); p.NonVoters != editors || err != nil {
					t.Errorf("after %d edits the policy is %+v, %v", editors, p, err)
				}
			})
		})
	}
}

func TestPolicyEditThatIsAlwaysOvertakenIsRefused(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		err := c.Client().UpdatePolicy(t.Context(), func(p *rangekit.Policy) error {
			p.Voters = 7
			return c.Node(2).SetPolicy(t.Context(), rangekit.Policy{Voters: 5})
		})
		if p, _ := c.Client().Policy(t.Context()); !errors.Is(err, rangekit.ErrBusy) || p.Voters != 5 {
			t.Errorf("got %v, and the policy %+v", err, p)
		}
	})
}

func TestIDThatIsUsedAgainForAnotherWriteIsRefused(t *testing.T) {
	t.Parallel()
	rangetest.Run(t, rangetest.Options{Machine: ledger{}, Manual: true, Nodes: 4, Large: true}, func(t *testing.T, cluster *rangetest.Cluster) {
		c := kvCluster{cluster, t}
		first := rangekit.Request{Span: rangedesc.Point([]byte("k")), Payload: []byte("a"), ID: []byte("id")}
		otherPayload, otherSpan := first, first
		otherPayload.Payload, otherSpan.Span.End = []byte("b"), []byte("l")
		for _, move := range []rangedesc.StoreID{1, 4} {
			c.must(c.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{move, 2, 3}}))
			for _, client := range []*rangekit.Client{c.Client(), c.Node(move).Client} {
				if out, err := client.Write(t.Context(), first); string(out) != "a" || err != nil {
					t.Errorf("the same write gave %q, %v", out, err)
				}
				for _, r := range []rangekit.Request{otherPayload, otherSpan} {
					if out, err := client.Write(t.Context(), r); !errors.Is(err, rangekit.ErrIDReused) {
						t.Errorf("%+v gave %q, %v", r, out, err)
					}
				}
			}
		}
	})
}
