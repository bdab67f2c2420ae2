package main

import (
	"net"
	"os"
	"syscall"
	"testing"
)

// stopAndCopy stops a node, and returns a copy of its directory.
func stopAndCopy(t *testing.T, n *node) string {
	n.signal(syscall.SIGTERM).exits(0)
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(n.dir)))
	return dir
}

func TestTwinOfALoneNodeIsRefused(t *testing.T) {
	sh, nodes := newShell(t).cluster(1, "")
	twin := stopAndCopy(t, nodes[0])
	original := sh.start(nodes[0].dir, "--listen "+nodes[0].Addr)
	for range 2 { // The first refusal must not make it forget the original's address.
		sh.spawnNode(twin, "").exits(exitFailed, "twin")
	}
	sh.ok("put k v")

	original.signal(syscall.SIGTERM).exits(0)
	moved := sh.start(original.dir, "")
	sh.spawnNode(twin, "--join "+moved.Addr).exits(exitFailed, "twin")
}

func TestNodeStartsThoughAnotherClusterHasItsLastAddress(t *testing.T) {
	sh, nodes := newShell(t).cluster(1, "")
	nodes[0].signal(syscall.SIGTERM).exits(0)
	sh.cluster(1, "--listen "+nodes[0].Addr)
	sh.spawnNode(nodes[0].dir, "--join "+nodes[0].Addr).exits(exitFailed, "told to join", "another cluster")
	sh.start(nodes[0].dir, "")
}

func TestStartExitsWhenAWitnessComesBackLater(t *testing.T) {
	sh, nodes := newShell(t).cluster(2, "--manual")
	old := stopAndCopy(t, nodes[1])
	sh.start(nodes[1].dir, "--listen "+nodes[1].Addr).signal(syscall.SIGTERM).exits(0)
	nodes[0].signal(syscall.SIGTERM).exits(0)

	stale := sh.start(old, "--listen "+nodes[1].Addr)
	sh.start(nodes[0].dir, "--listen "+nodes[0].Addr)
	stale.exits(exitFailed, "rangekit: .*s2 is an old copy")
}

func TestJoinThatNamesOnlyThisNodeSaysSo(t *testing.T) {
	sh := newShell(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	addr := listener.Addr().String()
	sh.spawnNode(t.TempDir(), "--listen "+addr+" --join "+addr).exits(exitFailed, "--join names only this node", "rangekit init", "another member")
}
