//go:build unix

package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// tally is one key that one writer counts up. Each write has an ID and is sent
// until it is acknowledged, so its result must be the next number.
type tally struct {
	key   string
	count atomic.Int64
	acked chan struct{}
}

func (c *tally) run(ctx context.Context, t *testing.T, client *rangekit.Client) {
	for ctx.Err() == nil {
		r, want := request(c.key, "+"), strconv.FormatInt(c.count.Load()+1, 10)
		r.ID = []byte(want)
		try, cancel := context.WithTimeout(ctx, time.Second)
		got, err := client.Write(try, r)
		switch cancel(); {
		case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		case err != nil || string(got) != want:
			t.Errorf("write %s to %s gave %q, %v", want, c.key, got, err)
			return
		default:
			c.count.Add(1)
			select {
			case c.acked <- struct{}{}:
			case <-time.After(5 * time.Millisecond): // Which paces the writer.
			}
		}
	}
}

// awaitWrites returns once every range has acknowledged a write sent after the call.
func awaitWrites(t *testing.T, tallies []*tally, when string) {
	t.Helper()
	ctx := within(t, 30*time.Second)
	for _, c := range tallies {
		for want := c.count.Load() + 2; c.count.Load() < want; {
			select {
			case <-c.acked:
			case <-ctx.Done():
				t.Fatalf("%s takes no writes %s", c.key, when)
			}
		}
	}
}

// shuffle scatters the ranges over and over, and piles one back up each time so that
// there is work to do. It sends on moving as each scatter gets under way.
func shuffle(ctx context.Context, client *rangekit.Client, keys [][]byte, moving chan<- struct{}) {
	o := scatter.Options{ChangeTimeout: time.Second, RollbackTimeout: time.Second, MaxAttempts: 2, Concurrency: 2}
	o.Progress = func(done, total int) {
		if done < total {
			select {
			case moving <- struct{}{}:
			default:
			}
		}
	}
	for again := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-again {
		// Under faults, either may fail.
		_, _ = client.Scatter(ctx, rangedesc.Span{}, o)
		pile, cancel := context.WithTimeout(ctx, time.Second)
		for _, key := range keys {
			_ = client.Relocate(pile, key, rangedesc.Placement{Voters: stores{1, 2, 3}})
		}
		cancel()
	}
}

func TestKilledAndSuspendedProcessesLoseNoWrite(t *testing.T) {
	nodes := startProcesses(t, 4)
	client, keys := dial(t, rangekit.DialOptions{Addrs: nodes.addrs()}), numbered(6)
	place(t, client, "", 1, 2, 3)
	check(t, client.Split(t.Context(), keys[1:]...))

	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	var tallies []*tally
	for _, key := range keys {
		c := &tally{key: string(key), acked: make(chan struct{})}
		tallies = append(tallies, c)
		load.Go(func() { c.run(ctx, t, client) })
	}
	moving := make(chan struct{})
	load.Go(func() { shuffle(ctx, client, keys, moving) })
	inMidScatter := func() {
		t.Helper()
		select {
		case <-moving:
		case <-time.After(30 * time.Second):
			t.Fatal("no scatter got under way")
		}
	}

	inMidScatter()
	nodes[0].kill()
	nodes.restart(0)
	awaitWrites(t, tallies, "after a kill")

	inMidScatter()
	nodes[1].signal(syscall.SIGSTOP)
	awaitStores(t, client, health, "n1/s1 n2/s2:down n3/s3 n4/s4")
	nodes[1].signal(syscall.SIGCONT)
	awaitWrites(t, tallies, "after a suspension")

	inMidScatter()
	for _, n := range nodes {
		n.kill()
	}
	stop()
	load.Wait()
	nodes.restart(0, 1, 2, 3)
	client = dial(t, rangekit.DialOptions{Addrs: nodes.addrs()})
	for _, c := range tallies {
		got, err := client.Read(t.Context(), request(c.key, ""))
		check(t, err)
		if n := c.count.Load(); string(got) != fmt.Sprint(n) && string(got) != fmt.Sprint(n+1) { // One may have been under way.
			t.Errorf("%s is %q after %d acknowledged writes", c.key, got, n)
		}
	}
}
