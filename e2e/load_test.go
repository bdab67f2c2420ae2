package e2e_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// counters keep counting, each on its own key and with no request ID, so that a
// write that fails, is lost or applies twice shows at once, as does a stale read.
type counters struct {
	counts  []int
	rounds  chan struct{}
	stopped atomic.Bool
	running sync.WaitGroup
}

// startCounters counts until stop, or until a counter gets the error allowed.
func startCounters(t *testing.T, keys [][]byte, allowed error, clients ...*rangekit.Client) *counters {
	c := &counters{counts: make([]int, len(keys)), rounds: make(chan struct{})}
	for i, key := range keys {
		c.running.Go(func() {
			for !c.stopped.Load() {
				if err := c.count(t, clients[i%len(clients)], string(key), &c.counts[i]); err != nil {
					if !errors.Is(err, allowed) || errors.Is(err, rangekit.ErrAmbiguous) {
						t.Errorf("counting at %s: %v", key, err)
					}
					return
				}
			}
		})
	}
	t.Cleanup(c.stop)
	c.await(t)
	return c
}

func (c *counters) count(t *testing.T, client *rangekit.Client, key string, count *int) error {
	written, err := client.Write(t.Context(), request(key, "+"))
	if err != nil {
		return err
	}
	*count++
	read, err := client.Read(t.Context(), request(key, ""))
	if want := strconv.Itoa(*count); err == nil && (string(written) != want || string(read) != want) {
		return fmt.Errorf("wrote %s and read %s, want %s", written, read, want)
	}
	select {
	case c.rounds <- struct{}{}:
	default:
	}
	return err
}

// await waits for some more counting.
func (c *counters) await(t *testing.T) {
	t.Helper()
	late := within(t, time.Minute).Done()
	for range c.counts {
		select {
		case <-c.rounds:
		case <-late:
			t.Fatal("the counters have stopped")
		}
	}
}

func (c *counters) stop() {
	c.stopped.Store(true)
	c.running.Wait()
}

// verify stops the counters and checks that each has what was acknowledged.
func (c *counters) verify(t *testing.T, client *rangekit.Client, keys [][]byte) {
	t.Helper()
	c.stop()
	for i, key := range keys {
		wantValue(t, client, string(key), strings.TrimPrefix(strconv.Itoa(c.counts[i]), "0"))
	}
}

func TestNoRequestFailsDuringMovesAndSplits(t *testing.T) {
	t.Parallel()
	c, keys := startCluster(t, 1, 1, 1, 1, 2), numbered(12)
	ctx, client := t.Context(), c.dial()
	load := startCounters(t, keys, nil, client, c.nodes[0].Client, c.nodes[4].Client)
	moves := []stores{{1, 2, 3}, {4, 5, 3}, {6, 1, 2}, {5, 1, 2}, {3, 4, 6}}
	for i, key := range keys {
		place(t, client, string(key), moves[i%len(moves)]...)
		check(t, client.Split(ctx, key))
		check(t, client.TransferLeader(ctx, key, moves[i%len(moves)][1]))
		load.await(t)
	}
	check(t, errOf(client.Scatter(ctx, rangedesc.Span{}, scatter.Options{})))
	load.await(t)
	load.verify(t, client, keys)
}

func TestNoRequestFailsDuringARollingRestart(t *testing.T) {
	t.Parallel()
	c, keys := startCluster(t, 1, 1, 1, 1), numbered(12)
	client := c.dial()
	place(t, client, "", 1, 2, 3)
	check(t, client.Split(t.Context(), keys[2], keys[4], keys[6], keys[8]))
	load := startCounters(t, keys, nil, client, c.nodes[3].Client)
	for _, i := range []int{0, 1, 2, 0, 1, 2} {
		c.stop(i)
		load.await(t)
		c.restart(i)
	}
	load.await(t)
	load.verify(t, client, keys)
}

func TestCloseLeavesNoWriteOfItsOwnClientInDoubt(t *testing.T) {
	t.Parallel()
	c, keys := startCluster(t, 1, 1), numbered(32)
	for _, i := range []int{1, 0} { // One node sends its writes on, and the other leads.
		reset := func(key string) error { return errOf(c.nodes[i].Write(t.Context(), request(key, "="))) }
		forAll(t, keys, reset)
		load := startCounters(t, keys, rangekit.ErrClosed, c.nodes[i].Client)
		c.stop(i)
		c.restart(i)
		load.verify(t, c.nodes[i].Client, keys)
	}
}
