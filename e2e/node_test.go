package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

func TestOneNodeKeepsItsData(t *testing.T) {
	t.Parallel()
	c, keys := startCluster(t, 1), numbered(100)
	putAll(t, c.nodes[0].Client, keys)
	check(t, c.nodes[0].Split(t.Context(), keys[50]))
	before := fmt.Sprint(allRanges(t, c.dial()))
	c.stop(0)
	c.restart(0)
	wantAll(t, c.dial(), keys)
	if after := fmt.Sprint(allRanges(t, c.nodes[0].Client)); after != before {
		t.Errorf("the ranges were %s, and are %s", before, after)
	}
}

func TestJoinAtOnceThroughAnyMember(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1)
	joined := make([]*rangekit.Node, 4)
	var g errgroup.Group
	for i := range joined {
		o := options(t, 1, c.nodes[i%2].Addr())
		g.Go(func() (err error) {
			if joined[i], err = rangekit.Open(t.Context(), o); err == nil {
				t.Cleanup(func() { check(t, joined[i].Close()) })
			}
			return err
		})
	}
	check(t, g.Wait())
	var ids stores
	for _, n := range joined {
		ids = append(ids, n.StoreIDs()...)
	}
	if got := slices.Sorted(slices.Values(ids)); !slices.Equal(got, stores{3, 4, 5, 6}) {
		t.Fatalf("the new stores are %v", got)
	}
	put(t, joined[0].Client, "a", "1")
	place(t, joined[1].Client, "a", ids[:3]...)
	for _, n := range joined {
		wantValue(t, n.Client, "a", "1")
		awaitStores(t, n.Client, health, "n1/s1 n2/s2 n3/s3 n4/s4 n5/s5 n6/s6")
	}
}

func TestJoinAfterTheFirstNodeHasGone(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1)
	place(t, c.nodes[0].Client, "", 2)
	c.stop(0)
	n := open(t, options(t, 1, c.nodes[0].Addr(), " "+c.nodes[1].Addr()+" ", ""))
	awaitStores(t, n.Client, health, "n1/s1:down n2/s2 n3/s3")
}

func TestRestartInAnyOrderOnNewPorts(t *testing.T) {
	t.Parallel()
	c, keys := startCluster(t, 1, 1, 1), numbered(20)
	place(t, c.nodes[0].Client, "", 1, 2, 3)
	check(t, c.nodes[0].Split(t.Context(), keys[5], keys[10]))
	for _, order := range [][]int{{2, 1, 0}, {0, 2, 1}} {
		putAll(t, c.nodes[order[0]].Client, keys)
		c.stop(order...)
		c.restart(order[0], order[1]) // Its peer is not up.
		c.restart(order[1], order[0])
		wantAll(t, c.nodes[order[1]].Client, keys)
		c.restart(order[2], order[1])
		wantAll(t, c.dial(), keys)
		awaitStores(t, c.nodes[order[0]].Client, health, "n1/s1 n2/s2 n3/s3")
	}
}

func TestRestartOnTheOldPortsNeedsNoJoin(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1)
	client := c.dial()
	place(t, client, "", 1, 2)
	put(t, client, "a", "1")
	c.stop(0, 1)
	open(t, c.options[1])
	open(t, c.options[0])
	wantValue(t, client, "a", "1")
}

func TestMoveBetweenStoresOfOneNode(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{2, 2, 1}, func(t *testing.T, c *testCluster, client *rangekit.Client) {
		awaitStores(t, client, health, "n1/s1 n1/s2 n2/s3 n2/s4 n3/s5")
		keys := numbered(50)
		putAll(t, client, keys)
		for _, voters := range []stores{{2}, {2, 3, 5}, {2, 4, 5}, {1, 3, 5}} {
			place(t, client, "", voters...)
			wantAll(t, client, keys)
		}
		awaitStores(t, client, replicaCount, "1 0 1 0 1")
	})
}

func TestAddADirectoryToANode(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1)
	put(t, c.nodes[0].Client, "a", "1")
	c.stop(1)
	c.options[1].Dirs = append([]string{t.TempDir()}, c.options[1].Dirs...)
	for range 2 { // The second start must not join again.
		c.restart(1)
		if got := c.nodes[1].StoreIDs(); !slices.Equal(got, stores{3, 2}) {
			t.Fatalf("the stores are %v, want them in the order of Dirs", got)
		}
		place(t, c.nodes[0].Client, "a", 1, 3)
		wantValue(t, c.nodes[1].Client, "a", "1")
		awaitStores(t, c.nodes[0].Client, health, "n1/s1 n2/s2 n2/s3")
		c.stop(1)
	}
}

func TestWipedNodeAtItsOldAddressIsANewStore(t *testing.T) {
	t.Parallel()
	c, keys := startCluster(t, 1, 1, 1), numbered(20)
	client := c.dial()
	place(t, client, "", 3, 1, 2)
	putAll(t, client, keys)
	c.stop(2)
	o := options(t, 1, c.nodes[2].Addr(), c.nodes[0].Addr())
	o.Listen = c.nodes[2].Addr()
	wiped := open(t, o)
	awaitStores(t, client, health, "n1/s1 n2/s2 n3/s3:down n4/s4")
	wantAll(t, client, keys)
	place(t, client, "", 4, 1, 2)
	wantAll(t, wiped.Client, keys)
}

func TestCallsAfterClose(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		desc := rangeAt(t, client, "a").Desc
		check(t, client.Close())
		for name, err := range everyCall(t.Context(), client, desc) {
			t.Run(name, func(t *testing.T) { wantError(t, err, rangekit.ErrClosed) })
		}
	})
}

func TestCancelledCallsChangeNothing(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		before := rangeAt(t, client, "a")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for name, err := range everyCall(ctx, client, before.Desc) {
			t.Run(name, func(t *testing.T) { wantError(t, err, context.Canceled) })
		}
		wantValue(t, client, "a", "")
		if after := rangeAt(t, client, "a"); !after.Desc.Equal(before.Desc) {
			t.Errorf("%v became %v", before, after)
		}
	})
}

func everyCall(ctx context.Context, client *rangekit.Client, desc rangedesc.Descriptor) map[string]error {
	key := []byte("a")
	_, _, page := client.ReadPage(ctx, request("a", ""))
	return map[string]error{
		"Write":          errOf(client.Write(ctx, request("a", "=1"))),
		"Read":           errOf(client.Read(ctx, request("a", ""))),
		"ReadPage":       page,
		"Ranges":         errOf(client.Ranges(ctx, rangedesc.Span{})),
		"Stores":         errOf(client.Stores(ctx)),
		"Split":          client.Split(ctx, key),
		"ChangeReplicas": errOf(client.ChangeReplicas(ctx, desc, rangedesc.Change{Type: rangedesc.AddVoter, StoreID: 2})),
		"Relocate":       client.Relocate(ctx, key, rangedesc.Placement{Voters: stores{2}}),
		"TransferLeader": client.TransferLeader(ctx, key, 1),
		"Scatter":        errOf(client.Scatter(ctx, rangedesc.Span{}, scatter.Options{})),
	}
}

func TestNoNodeAnswers(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	client, addr := c.dial(), c.nodes[0].Addr()
	put(t, client, "a", "1")
	c.stop(0)
	const patience = 100 * time.Millisecond
	for _, err := range []error{
		errOf(client.Write(within(t, patience), request("a", "=2"))),
		errOf(rangekit.Dial(within(t, patience), rangekit.DialOptions{Addrs: []string{addr}})),
		errOf(rangekit.Open(within(t, patience), options(t, 1, addr))),
	} {
		wantError(t, err, rangekit.ErrUnavailable, addr)
		wantError(t, err, context.DeadlineExceeded)
	}
}
