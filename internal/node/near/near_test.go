package near_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

const trip = 80 * time.Millisecond

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// abroad runs test with three voters in one region, and a non-voter on s4 in another.
func abroad(t *testing.T, test func(t *testing.T, c *rangetest.Cluster)) {
	o := rangetest.Options{Machine: kv.Machine{}, Manual: true, Nodes: 4, Localities: []string{"region=us", "region=us", "region=us", "region=eu,zone=a"}}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		must(t, c.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}, NonVoters: []rangedesc.StoreID{4}}))
		c.SetWeather(rangetest.Weather{RegionDelay: trip / 2})
		test(t, c)
	})
}

func TestReadsCrossRegionsNoMoreThanTheyMust(t *testing.T) {
	abroad(t, func(t *testing.T, c *rangetest.Cluster) {
		home := kv.New(c.Node(1).Client)
		for name, client := range map[string]*rangekit.Client{"embedded": c.Node(4).Client, "dialled": c.Dial(" Region=EU, zone=b")} {
			read := func(mode rangekit.ReadMode, want string, within time.Duration) {
				t.Helper()
				began := time.Now()
				got, _, err := kv.New(client).From(mode).Get(t.Context(), []byte("k"))
				if took := time.Since(began); err != nil || string(got) != want || took > within {
					t.Errorf("%s, in mode %d: got %.10q, %v after %v", name, mode, got, err, took)
				}
			}
			large := string(make([]byte, 1<<20))
			must(t, home.Put(t.Context(), []byte("k"), []byte(large)))
			time.Sleep(5 * time.Second)
			read(rangekit.FromNearestStale, large, trip/8) // Even the first, which looks the range up.
			read(rangekit.FromNearest, large, 4*trip)      // It may have to connect.

			// The follower must not wait for a heartbeat to hear of the commit.
			for i := range 5 {
				must(t, home.Put(t.Context(), []byte("k"), fmt.Append(nil, i)))
				read(rangekit.FromNearest, fmt.Sprint(i), trip+trip/8)
			}
		}
	})
}

func TestLinearizableReadSendsNoValueAcross(t *testing.T) {
	abroad(t, func(t *testing.T, c *rangetest.Cluster) {
		must(t, kv.New(c.Client()).Put(t.Context(), []byte("k"), make([]byte, 1<<20)))
		time.Sleep(5 * time.Second)
		c.SetWeather(rangetest.Weather{RegionDelay: trip / 2, Rate: 100 << 10}) // The value would take ten seconds.
		began := time.Now()
		var reads sync.WaitGroup
		var served atomic.Int64
		for range 200 {
			reads.Go(func() {
				if got, _, err := kv.New(c.Node(4).Client).From(rangekit.FromNearest).Get(t.Context(), []byte("k")); err == nil && len(got) == 1<<20 {
					served.Add(1)
				}
			})
		}
		reads.Wait()
		if took := time.Since(began); served.Load() != 200 || took > 4*trip {
			t.Errorf("%d reads took %v", served.Load(), took)
		}
	})
}

func TestClientFindsAReplicaThatIsAddedNearIt(t *testing.T) {
	abroad(t, func(t *testing.T, c *rangetest.Cluster) {
		added := c.AddNode("region=asia")[0]
		db := kv.New(c.Dial("region=asia")).From(rangekit.FromNearestStale)
		read := func() time.Duration {
			began := time.Now()
			_, _, err := db.Get(t.Context(), []byte("k"))
			must(t, err)
			return time.Since(began)
		}
		read()
		must(t, c.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}, NonVoters: []rangedesc.StoreID{added}}))
		time.Sleep(time.Second)
		if first, second := read(), read(); first < trip || second > trip/8 {
			t.Errorf("its reads took %v and %v", first, second)
		}
	})
}

func TestReplicaThatIsBehindIsPassedOverOnlyWhereItMustBe(t *testing.T) {
	abroad(t, func(t *testing.T, c *rangetest.Cluster) {
		ctx, client := t.Context(), c.Dial("region=eu")
		fresh, stale := kv.New(client).From(rangekit.FromNearest), kv.New(client).From(rangekit.FromNearestStale)
		a, z := []byte("a"), []byte("z")
		must(t, client.Split(ctx, []byte("m")))
		merging := c.PauseAt(rangetest.Step{Name: "commit"})
		merged := make(chan error, 1)
		go func() { merged <- client.Merge(ctx, a) }()
		<-merging.Reached()
		c.DropMessages(func(m rangetest.Message) bool { return m.To == 4 && m.Type != "Removed" })
		merging.Release()
		must(t, <-merged)

		// The first read's deadline ends before the replica gives up. The second must not meet it again.
		for _, wantServed := range []bool{false, true} {
			hurried, cancel := context.WithTimeout(ctx, 6*trip)
			if _, _, err := fresh.Get(hurried, a); (err == nil) != wantServed {
				t.Errorf("a hurried read gave %v", err)
			}
			cancel()
		}
		began := time.Now()
		if _, _, err := stale.Get(ctx, a); err != nil || time.Since(began) > trip/8 {
			t.Errorf("a stale read gave %v after %v", err, time.Since(began))
		}
		bounded, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := stale.GetMany(bounded, a, z) // Only the others have both in one range.
		must(t, err)
	})
}

func TestStaleReadSeesWhatItsReplicaHasAcknowledged(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true, Nodes: 1}, func(t *testing.T, c *rangetest.Cluster) {
		db := kv.New(c.Node(1).Client)
		var writers sync.WaitGroup
		for w := range byte(8) { // Several, so that the loop is often late to hear of a write.
			writers.Go(func() {
				for i := range byte(100) {
					err := db.Put(t.Context(), []byte{w, i}, nil)
					count, readErr := db.From(rangekit.FromNearestStale).Count(t.Context(), rangedesc.Prefix([]byte{w}))
					if err != nil || readErr != nil || count != int64(i)+1 {
						t.Errorf("after %d writes it counts %d: %v, %v", i+1, count, err, readErr)
						return
					}
				}
			})
		}
		writers.Wait()
	})
}
