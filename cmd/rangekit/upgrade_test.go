package main

import (
	"context"
	"errors"
	"flag"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

var released = flag.String("released", "", `the command as it was last released, which "make test-upgrade" builds`)

// write puts, swaps and has a malformed write stored by its ID, until ctx ends. No
// request may fail.
func write(ctx context.Context, t *testing.T, client *rangekit.Client, key []byte, rounds *atomic.Int64) {
	db := kv.New(client)
	for i := 0; ctx.Err() == nil; i++ {
		old, next := []byte(strconv.Itoa(2*i)), []byte(strconv.Itoa(2*i+1))
		putErr := db.Put(t.Context(), key, old)
		swapped, swapErr := db.CompareAndSwap(t.Context(), key, old, next)
		_, refusal := client.Write(t.Context(), rangekit.Request{Span: rangedesc.Point(key), Payload: old, ID: old})
		if err := errors.Join(putErr, swapErr); err != nil || !swapped || !errors.Is(refusal, kv.ErrMalformed) {
			t.Errorf("round %d on %s: swapped is %v, with %v, and the malformed write gave %v", i, key, swapped, err, refusal)
			return
		}
		rounds.Add(1)
	}
}

func TestLastReleaseUpgradesANodeAtATime(t *testing.T) {
	if *released == "" {
		t.Skip("it needs -released")
	}
	fresh := newShell(t)
	old := fresh
	old.binary = *released
	old, nodes := old.cluster(3, "")
	fresh.addr = nodes[0].Addr + "," + nodes[1].Addr + "," + nodes[2].Addr
	old.addr = fresh.addr
	old.ok("split b c d")
	old.ok("policy wait")
	old.ok("scatter")

	client, err := rangekit.Dial(t.Context(), rangekit.DialOptions{Addrs: strings.Split(fresh.addr, ",")})
	must(t, err)
	defer func() { must(t, client.Close()) }()
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	var rounds atomic.Int64
	defer writers.Wait()
	defer stop()
	for _, key := range "abcd" {
		writers.Go(func() { write(ctx, t, client, []byte{byte(key)}, &rounds) })
	}

	for i, n := range nodes {
		n.signal(syscall.SIGTERM).exits(0)
		nodes[i] = fresh.start(n.dir, "--listen "+n.Addr)
		fresh.ok("policy wait")
		for _, key := range []string{"a", "b"} { // The new node leads, and the others have to follow.
			must(t, client.TransferLeader(t.Context(), []byte(key), nodes[i].Stores[0]))
		}
		goal := rounds.Load() + 100
		nodes[i].until(func() bool { return rounds.Load() >= goal || t.Failed() })
		for _, sh := range []shell{old, fresh} {
			sh.ok("policy set --dead-after "+strconv.Itoa(10+i)+"m", "dead-after +1")
			sh.ok("put e " + strconv.Itoa(i))
			sh.ok("check", "4 consistent")
		}
		status, err := client.Status(t.Context(), rangedesc.Span{})
		if must(t, err); (status.Protocol == 2) != (i == len(nodes)-1) || (status.Machine == kvName) != (status.Protocol == 2) {
			t.Errorf("with %d nodes upgraded, the cluster speaks protocol %d and runs %q", i+1, status.Protocol, status.Machine)
		}
	}
	old.spawnNode(t.TempDir(), "--join "+nodes[0].Addr).exits(exitFailed, "speaks protocol 1", "upgrade it")
	fresh.ok("stores", `^STORE.*\n(s\d .* live\n){3}$`)
}
