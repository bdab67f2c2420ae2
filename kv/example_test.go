package kv_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The README shows the middle of this example.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "kv")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	check(rangekit.Init(dir)) // Once per cluster. Other nodes set Options.Join.
	node, err := rangekit.Open(ctx, rangekit.Options{Dirs: []string{dir}, Machine: kv.Machine{}})
	check(err)
	defer func() { check(node.Close()) }()

	db := kv.New(node.Client)
	check(db.Put(ctx, []byte("pear"), []byte("green")))
	check(node.Split(ctx, []byte("m"))) // Two ranges, each its own Raft group.
	value, _, err := db.Get(ctx, []byte("pear"))
	check(err)
	fmt.Println(string(value))
	// Output: green
}

// open starts a cluster of one node, as the package's example does.
func open(ctx context.Context) (db *kv.Client, stop func()) {
	dir, err := os.MkdirTemp("", "kv")
	check(err)
	check(rangekit.Init(dir))
	node, err := rangekit.Open(ctx, rangekit.Options{Dirs: []string{dir}, Machine: kv.Machine{}})
	check(err)
	return kv.New(node.Client), func() {
		check(node.Close())
		check(os.RemoveAll(dir))
	}
}

func ExampleClient_CompareAndSwap() {
	ctx := context.Background()
	db, stop := open(ctx)
	defer stop()

	for _, owner := range []string{"first", "second"} {
		claimed, err := db.CompareAndSwap(ctx, []byte("lock"), nil, []byte(owner)) // Only if it is absent.
		check(err)
		fmt.Println(owner, claimed)
	}
	// Output:
	// first true
	// second false
}

func ExampleClient_Scan() {
	ctx := context.Background()
	db, stop := open(ctx)
	defer stop()
	for key, value := range map[string]string{"fruit/pear": "green", "fruit/fig": "purple", "root/beet": "red"} {
		check(db.Put(ctx, []byte(key), []byte(value)))
	}

	for pair, err := range db.Scan(ctx, rangedesc.Prefix([]byte("fruit/")), 0) {
		check(err)
		fmt.Printf("%s is %s\n", pair.Key, pair.Value)
	}
	// Output:
	// fruit/fig is purple
	// fruit/pear is green
}
