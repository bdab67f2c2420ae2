package main

import (
	"errors"
	"syscall"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
)

// The record has no name yet, so only the node that is upgraded can tell.
func TestLastReleaseHalfUpgradedRefusesAnotherMachine(t *testing.T) {
	if *released == "" {
		t.Skip("it needs -released")
	}
	fresh := newShell(t)
	old := fresh
	old.binary = *released
	old, nodes := old.cluster(3, "")
	old.ok("policy wait")
	nodes[0].signal(syscall.SIGTERM).exits(0)
	fresh.start(nodes[0].dir, "--listen "+nodes[0].Addr)
	nodes[2].signal(syscall.SIGTERM).exits(0)
	for name, dir := range map[string]string{"joining": t.TempDir(), "opening": nodes[2].dir} {
		o := rangekit.Options{Dirs: []string{dir}, Listen: "127.0.0.1:0", Join: []string{nodes[1].Addr}, Machine: kv.Machine{}, MachineName: "other"}
		n, err := rangekit.Open(t.Context(), o)
		if err == nil {
			must(t, n.Close())
		}
		if !errors.Is(err, rangekit.ErrWrongMachine) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	old.ok("stores", `^STORE.*\n(s\d .*\n){3}$`)
}
