package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

func addVoter(s rangedesc.StoreID) rangedesc.Change {
	return rangedesc.Change{Type: rangedesc.AddVoter, StoreID: s}
}

func removeVoter(s rangedesc.StoreID) rangedesc.Change {
	return rangedesc.Change{Type: rangedesc.RemoveVoter, StoreID: s}
}

func wantBoundaries(t *testing.T, client *rangekit.Client, want [][]byte) {
	t.Helper()
	var got [][]byte
	for _, r := range allRanges(t, client)[1:] {
		got = append(got, r.Desc.Span.Start)
	}
	if !slices.EqualFunc(got, want, bytes.Equal) {
		t.Errorf("got %d boundaries, want %d: %.200s", len(got), len(want), bytes.Join(got, []byte(" ")))
	}
}

func TestSplit(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		ctx, keys := t.Context(), numbered(4)
		putAll(t, client, keys)
		check(t, client.Split(ctx))
		check(t, client.Split(ctx, keys[3], keys[1], keys[3]))
		before := fmt.Sprint(allRanges(t, client))
		check(t, client.Split(ctx, keys[1], keys[3]))
		wantError(t, client.Split(ctx, keys[2], nil), rangekit.ErrInvalidChange, "empty key")
		if after := fmt.Sprint(allRanges(t, client)); after != before {
			t.Errorf("the ranges were %s, and are %s", before, after)
		}
		check(t, client.Split(ctx, keys...))
		wantBoundaries(t, client, keys)
		wantAll(t, client, keys)
	})
}

func TestSplitAtThousandsOfKeys(t *testing.T) {
	c, keys := startCluster(t, 1, 1), numbered(5000) // More than one entry takes.
	client := c.dial()
	check(t, client.Split(t.Context(), keys[4500]))
	place(t, client, string(keys[4500]), 1, 2)
	putAll(t, client, keys[4000:])
	check(t, client.Split(t.Context(), keys...))
	wantBoundaries(t, c.nodes[1].Client, keys)
	wantAll(t, client, keys[4000:])
}

func TestConflictingSplitsAllSucceed(t *testing.T) {
	t.Parallel()
	c, keys := startCluster(t, 1, 1, 1), numbered(40)
	place(t, c.nodes[0].Client, "", 1, 2, 3)
	var g errgroup.Group
	for _, client := range []*rangekit.Client{c.nodes[0].Client, c.nodes[1].Client, c.dial()} {
		for _, key := range keys {
			g.Go(func() error { return client.Split(t.Context(), key) })
		}
	}
	check(t, g.Wait())
	wantBoundaries(t, c.nodes[2].Client, keys)
}

func TestSplitKeepsRecordsWhole(t *testing.T) {
	t.Parallel()
	o := options(t, 1)
	o.SplitKey = func(key []byte) []byte { return bytes.Split(key, []byte("/"))[0] }
	n := (&testCluster{t: t}).add(o)
	check(t, n.Split(t.Context(), bytes.Fields([]byte("ann/age ann/name bob/age"))...))
	wantBoundaries(t, n.Client, bytes.Fields([]byte("ann bob")))
}

func TestChangeReplicasAndTransferLeader(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 1, 1, 1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		keys, desc := numbered(20), rangeAt(t, client, "").Desc
		putAll(t, client, keys)
		addNonVoter := func(s rangedesc.StoreID) rangedesc.Change {
			return rangedesc.Change{Type: rangedesc.AddNonVoter, StoreID: s}
		}
		for _, step := range []struct {
			changes []rangedesc.Change
			want    rangedesc.Placement
		}{
			{[]rangedesc.Change{addVoter(2), addVoter(3), addNonVoter(4)}, rangedesc.Placement{Voters: stores{3, 1, 2}, NonVoters: stores{4}}},
			{[]rangedesc.Change{addVoter(4), removeVoter(3)}, rangedesc.Placement{Voters: stores{4, 1, 2}}},
			{[]rangedesc.Change{removeVoter(4), addNonVoter(4)}, rangedesc.Placement{Voters: stores{1, 2}, NonVoters: stores{4}}},
			{[]rangedesc.Change{removeVoter(1), {Type: rangedesc.RemoveNonVoter, StoreID: 4}}, rangedesc.Placement{Voters: stores{2}}},
		} {
			var err error
			desc, err = client.ChangeReplicas(t.Context(), desc, step.changes...)
			check(t, err)
			check(t, client.TransferLeader(t.Context(), nil, step.want.Voters[0]))
			wantPlace(t, client, "", step.want)
			wantAll(t, client, keys)
		}
		awaitStores(t, client, replicaCount, "0 1 0 0")
	})
}

func TestBadChangesChangeNothing(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 2, 1, 1}, func(t *testing.T, c *testCluster, client *rangekit.Client) {
		ctx, stale := t.Context(), rangeAt(t, client, "").Desc
		place(t, client, "", 1, 2, 4)
		c.stop(2, 3)
		awaitStores(t, c.nodes[0].Client, health, "n1/s1 n2/s2 n2/s3 n3/s4:down n4/s5:down")
		before := rangeAt(t, client, "")
		change := func(changes ...rangedesc.Change) error {
			return errOf(client.ChangeReplicas(ctx, before.Desc, changes...))
		}
		relocate := func(voters ...rangedesc.StoreID) error {
			return client.Relocate(ctx, nil, rangedesc.Placement{Voters: voters})
		}
		for cause, errs := range map[string][]error{
			"unknown store s9": {change(addVoter(9)), relocate(1, 2, 9)},
			"listed twice":     {change(addVoter(3), addVoter(3)), relocate(1, 1)},
			"already present":  {change(addVoter(2))},
			"absent":           {change(removeVoter(3))},
			"n2":               {change(addVoter(3)), relocate(1, 2, 3)},
			"no voter":         {change(removeVoter(1), removeVoter(2), removeVoter(4)), relocate()},
			"no change":        {change()},
			"is empty":         {errOf(client.ChangeReplicas(ctx, rangedesc.Descriptor{}, addVoter(3)))},
			"s3":               {client.TransferLeader(ctx, nil, 3)},
			"s9":               {client.TransferLeader(ctx, nil, 9)},
			"negative":         {errOf(client.Scatter(ctx, rangedesc.Span{}, scatter.Options{MaxAttempts: -1}))},
		} {
			for _, err := range errs {
				wantError(t, err, rangekit.ErrInvalidChange, cause)
			}
		}
		wantError(t, change(removeVoter(2)), rangekit.ErrUnsafeChange, "live quorum", "s4")
		wantError(t, relocate(1, 2, 5), rangekit.ErrUnsafeChange, "not live", "s5")
		wantError(t, client.TransferLeader(ctx, nil, 4), rangekit.ErrUnsafeChange, "s4")

		_, err := client.ChangeReplicas(ctx, stale, addVoter(3))
		wantError(t, err, rangekit.ErrDescriptorChanged)
		if conflict, ok := errors.AsType[*rangekit.DescriptorChangedError](err); !ok || !conflict.Expected.Equal(stale) || !conflict.Actual.Equal(before.Desc) {
			t.Errorf("%v does not carry both descriptors", err)
		}
		if after := rangeAt(t, client, ""); after.String() != before.String() {
			t.Errorf("%v became %v", before, after)
		}
	})
}

// wantEven checks that the ranges have this many voters each, and that replicas
// and leaders are on the given stores alone, within slack of each other.
func wantEven(t *testing.T, ranges []rangekit.RangeInfo, voters, slack int, on ...rangedesc.StoreID) {
	t.Helper()
	replicas, leaders := map[rangedesc.StoreID]int{}, map[rangedesc.StoreID]int{}
	for _, s := range on {
		replicas[s], leaders[s] = 0, 0
	}
	for _, r := range ranges {
		if len(r.Desc.Replicas) != voters || r.Desc.Changing() {
			t.Errorf("%v should have %d voters", r, voters)
		}
		leaders[r.Leader]++
		for _, replica := range r.Desc.Replicas {
			replicas[replica.StoreID]++
		}
	}
	for _, counts := range []map[rangedesc.StoreID]int{replicas, leaders} {
		if sorted := slices.Sorted(maps.Values(counts)); len(sorted) != len(on) || sorted[len(on)-1]-sorted[0] > slack {
			t.Fatalf("uneven over %v: replicas %v, leaders %v", on, replicas, leaders)
		}
	}
}

func TestScatter(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 1, 1, 1, 1}, func(t *testing.T, c *testCluster, client *rangekit.Client) {
		keys, done := numbered(31), 0
		place(t, client, "", 1, 2, 3)
		putAll(t, client, keys)
		check(t, client.Split(t.Context(), keys...))
		report, err := client.Scatter(t.Context(), rangedesc.Prefix([]byte("k0")), scatter.Options{Progress: func(n, _ int) { done = n }})
		check(t, err)
		ranges := allRanges(t, client)
		if len(report.Ranges) != len(ranges) || done != len(ranges) {
			t.Fatalf("%d ranges were reported and %d counted, of %d", len(report.Ranges), done, len(ranges))
		}
		for i, r := range ranges {
			if !report.Ranges[i].After.Equal(r.Desc) {
				t.Errorf("%v was reported as %v", r, report.Ranges[i].After)
			}
			if i >= 2 && r.Leader == ranges[i-1].Leader && r.Leader == ranges[i-2].Leader {
				t.Errorf("three neighbours have one leader: %v", ranges[i-2:i+1])
			}
		}
		wantEven(t, ranges, 3, 1, 1, 2, 3, 4, 5)

		c.stop(2)
		awaitStores(t, client, health, "n1/s1 n2/s2 n3/s3:down n4/s4 n5/s5")
		check(t, errOf(client.Scatter(t.Context(), rangedesc.Span{}, scatter.Options{})))
		wantEven(t, allRanges(t, client), 3, 1, 1, 2, 4, 5)
		wantAll(t, client, keys)
	})
}

func TestScatterOneFreshRangeAtATime(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 1, 1, 1, 1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		place(t, client, "", 1, 2, 3)
		for _, key := range numbered(24) {
			check(t, client.Split(t.Context(), key))
			check(t, errOf(client.Scatter(t.Context(), rangedesc.Point(key), scatter.Options{})))
		}
		wantEven(t, allRanges(t, client), 3, 2, 1, 2, 3, 4, 5)
	})
}

func TestScatterSkipsLargeRanges(t *testing.T) {
	t.Parallel()
	client := startCluster(t, 1, 1).dial()
	put(t, client, "a", "more than ten bytes")
	check(t, client.Split(t.Context(), []byte("m")))
	report, err := client.Scatter(t.Context(), rangedesc.Span{}, scatter.Options{MaxBytes: 10})
	if err != nil || !report.Ranges[0].Skipped || report.Ranges[1].Skipped {
		t.Errorf("got %+v, %v, want only the first skipped", report, err)
	}
	wantPlace(t, client, "a", rangedesc.Placement{Voters: stores{1}})
	wantPlace(t, client, "m", rangedesc.Placement{Voters: stores{2}})
}
