// Command etcd is etcd's own program, except that it ends when its standard input does,
// so that it cannot outlive the benchmark. It is a module of its own, under testdata,
// so that only the workloads that run it download and build it.
package main

import (
	"io"
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error is an end too.
		os.Exit(0)
	}()
	etcdmain.Main(os.Args)
}
