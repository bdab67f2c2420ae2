package main

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/rangekit/rangekit"
	inner "github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// n1 asks for the upgrade as a node would that is cut off from n3, and takes it for dead.
func TestLastReleaseHoldsTheUpgradeUp(t *testing.T) {
	if *released == "" {
		t.Skip("it needs -released")
	}
	fresh := newShell(t)
	old := fresh
	old.binary = *released
	old, nodes := old.cluster(3, "--manual")
	old.ok("relocate a --voters s1,s2")
	nodes[1].signal(syscall.SIGTERM).exits(0)
	fresh.start(nodes[1].dir, "--manual --listen "+nodes[1].Addr)
	nodes[0].signal(syscall.SIGTERM).exits(0)
	var n1 *inner.Node
	ctx := inner.WithEnv(t.Context(), inner.Env{Opened: func(n *inner.Node) { n1 = n }})
	client, err := rangekit.Open(ctx, rangekit.Options{Dirs: []string{nodes[0].dir}, Listen: nodes[0].Addr, Machine: kv.Machine{}, Manual: true})
	must(t, err)
	defer func() { must(t, client.Close()) }()
	upgrade := func() error {
		change := wire.RecordChange{Upgrade: &wire.Upgrade{Protocol: 2, Machine: kvName, Stores: 3}}
		_, err := n1.Router.Record(t.Context(), &change)
		return err
	}
	if err := upgrade(); !errors.Is(err, rangekit.ErrInvalidChange) {
		t.Fatalf("with an old node live, the upgrade gave %v", err)
	}
	wantNewFeaturesToWait(t, client.Client)

	must(t, client.Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}}))
	must(t, client.TransferLeader(t.Context(), nil, 1))
	must(t, client.SetPolicy(t.Context(), rangekit.Policy{DeadAfter: 1}))
	nodes[2].signal(syscall.SIGTERM).exits(0)
	directory := n1.Router.Directory()
	for changed := directory.Changed.Next(); directory.Stores()[2].Live; changed = directory.Changed.Next() {
		<-changed
	}
	if err := upgrade(); !errors.Is(err, rangekit.ErrInvalidChange) {
		t.Fatalf("with a replica of range 1 on a dead old node, the upgrade gave %v", err)
	}

	must(t, client.Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2}}))
	must(t, upgrade())
	must(t, upgrade()) // A node that comes second is not refused.
}

// An old replica would halt on these, or ignore them.
func wantNewFeaturesToWait(t *testing.T, client *rangekit.Client) {
	ctx, db, key := t.Context(), kv.New(client), []byte("k")
	failures := map[string]error{
		"a batch":       db.Batch(ctx, kv.Change{Key: key}),
		"a span delete": db.DeleteSpan(ctx, rangedesc.Span{}),
		"a fence":       db.Fenced(rangekit.Fence{Range: 1, Term: 1}).Put(ctx, key, nil),
		"an import":     client.ImportPairs(ctx, func(yield func(rangekit.Pair, error) bool) { yield(rangekit.Pair{Key: key}, nil) }, rangekit.BulkOptions{}),
	}
	for what, err := range failures {
		if !errors.Is(err, rangekit.ErrUnavailable) || !strings.Contains(err.Error(), "upgraded") {
			t.Errorf("%s gave %v", what, err)
		}
	}
	_, _, err := db.From(rangekit.FromNearest).Get(ctx, key)
	must(t, err)
}
