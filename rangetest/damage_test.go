package rangetest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestRepairBacksOffFromADiskThatKeepsFailing(t *testing.T) {
	t.Parallel()
	var halts atomic.Int64
	events := rangekit.Events{Halt: func(rangekit.HaltEvent) { halts.Add(1) }}
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Events: events}, func(t *testing.T, c *rangetest.Cluster) {
		if err := kv.New(c.Client()).Put(t.Context(), []byte("a"), nil); err != nil {
			t.Fatal(err)
		}
		for end := time.Now().Add(5 * time.Minute); time.Now().Before(end); time.Sleep(2 * time.Second) {
			c.Corrupt(3)
		}
		// The waits are of 0, 5, 10, 20, 40, 80 and 160 seconds.
		if n := halts.Load(); n < 3 || n > 8 {
			t.Errorf("the store was given %d replicas to break", n)
		}
	})
}

// TestRandomFlips damages one store at a time under writes, with crashes in between.
// RANGEKIT_FLIP_SEEDS sets how many clusters it tries.
func TestRandomFlips(t *testing.T) {
	t.Parallel()
	seeds, _ := strconv.Atoi(os.Getenv("RANGEKIT_FLIP_SEEDS"))
	for seed := range uint64(max(seeds, 2)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			events := rangekit.Events{Halt: func(e rangekit.HaltEvent) {
				if e.Range == 0 {
					t.Errorf("%v has stopped: %v", e.Store, e.Err)
				}
			}}
			o := rangetest.Options{Machine: kv.Machine{}, Seed: seed, Large: seed%2 == 1, Nodes: 3 + int(seed/2%2), Events: events}
			rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) { flipUnderWrites(t, c, rand.New(rand.NewPCG(seed, 2))) })
		})
	}
}

func flipUnderWrites(t *testing.T, c *rangetest.Cluster, random *rand.Rand) {
	const ranges, flips = 4, 6
	var done atomic.Bool
	var writers sync.WaitGroup
	defer writers.Wait()
	defer done.Store(true)
	for i := range ranges {
		prefix := fmt.Appendf(nil, "k%d", i)
		if err := c.Client().Split(t.Context(), prefix); err != nil {
			t.Fatal(err)
		}
		writers.Go(func() { writeAndReadBack(t, kv.New(c.Client()), prefix, &done) })
	}
	for range flips {
		time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond)
		store := rangedesc.StoreID(1 + random.IntN(len(c.Stores())))
		c.Corrupt(store)
		if random.IntN(3) == 0 {
			time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
			c.Crash(store)
			c.Start(store)
		}
		for end := time.Now().Add(5 * time.Minute); c.Damaged(store); time.Sleep(100 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatalf("%v is still damaged: %+v", store, c.InnerStore(store).Info())
			}
		}
		if err := c.Client().WaitReplicated(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

// writeAndReadBack cycles through some keys, and checks each before it overwrites it.
func writeAndReadBack(t *testing.T, client *kv.Client, prefix []byte, done *atomic.Bool) {
	const keys = 30
	value := func(n int) string { return fmt.Sprintf("%01000d", n) }
	for n := 0; !done.Load(); n++ {
		key := fmt.Appendf(nil, "%s-%02d", prefix, n%keys)
		got, _, err := client.Get(t.Context(), key)
		if err == nil && n >= keys && string(got) != value(n-keys) {
			t.Errorf("%s has lost write %d", key, n-keys)
		}
		if err == nil {
			err = putAtLeastOnce(t.Context(), client, key, []byte(value(n)))
		}
		if err != nil {
			t.Errorf("%s: %v", key, err)
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func putAtLeastOnce(ctx context.Context, client *kv.Client, key, value []byte) error {
	for {
		err := client.Put(ctx, key, value)
		if !errors.Is(err, rangekit.ErrAmbiguous) {
			return err
		}
	}
}

func TestDamagedRecordsStopARunningStore(t *testing.T) {
	t.Parallel()
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		c.SkipCheck()
		d := c.InnerStore(3).Disk()
		c.CorruptQuietly(3, func(_ *rand.Rand, table disk.Table, _ []byte) (int, bool) {
			time.AfterFunc(time.Second, func() { d.Suspect(table.Path, nil) })
			return 0, disk.Vital(table.Bounds)
		})
		time.Sleep(2 * time.Second)
		if failure := c.InnerStore(3).Info().Failure; !strings.Contains(failure, "own records cannot be trusted") {
			t.Errorf("its failure is %q", failure)
		}
	})
}
