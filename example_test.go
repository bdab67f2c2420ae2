package rangekit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// journal appends each command to the value of the request's key.
type journal struct{}

func (journal) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	key := rw.Span().Start
	old, _, err := rw.Get(key)
	if err != nil {
		return nil, err
	}
	return nil, rw.Set(key, slices.Concat(old, cmd))
}

func (journal) Query(r rangekit.Reader, _ []byte) ([]byte, error) {
	value, _, err := r.Get(r.Span().Start)
	return value, err
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// startNodes starts a cluster of n nodes, and returns the first.
func startNodes(ctx context.Context, n int) (first *rangekit.Node, stop func()) {
	root, err := os.MkdirTemp("", "rangekit")
	must(err)
	must(rangekit.Init(filepath.Join(root, "0")))
	var nodes []*rangekit.Node
	var join []string
	for i := range n {
		node, err := rangekit.Open(ctx, rangekit.Options{
			Dirs: []string{filepath.Join(root, strconv.Itoa(i))}, Join: join, Machine: journal{}, Manual: true,
		})
		must(err)
		nodes, join = append(nodes, node), append(join, node.Addr())
	}
	return nodes[0], func() {
		for _, node := range nodes {
			must(node.Close())
		}
		must(os.RemoveAll(root))
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "rangekit")
	must(err)
	must(rangekit.Init(dir)) // Once for the cluster, not on each start.
	node, err := rangekit.Open(ctx, rangekit.Options{Dirs: []string{dir}, Machine: journal{}})
	must(err)

	greeting := rangedesc.Point([]byte("greeting"))
	for _, word := range []string{"hello, ", "world"} {
		_, err = node.Write(ctx, rangekit.Request{Span: greeting, Payload: []byte(word)})
		must(err)
	}
	value, err := node.Read(ctx, rangekit.Request{Span: greeting})
	must(err)
	fmt.Println(string(value))

	must(node.Close())
	must(os.RemoveAll(dir))
	// Output: hello, world
}

func ExampleDial() {
	ctx := context.Background()
	node, stop := startNodes(ctx, 1)
	defer stop()

	client, err := rangekit.Dial(ctx, rangekit.DialOptions{Addrs: []string{node.Addr()}})
	must(err)
	once := rangekit.Request{Span: rangedesc.Point([]byte("order")), Payload: []byte("paid;"), ID: []byte("payment-17")}
	for range 3 { // With an ID, a write applies once.
		_, err = client.Write(ctx, once)
		must(err)
	}
	value, err := client.Read(ctx, rangekit.Request{Span: once.Span})
	must(err)
	fmt.Println(string(value))
	must(client.Close())
	// Output: paid;
}

func ExampleClient_ChangeReplicas() {
	ctx := context.Background()
	node, stop := startNodes(ctx, 2)
	defer stop()

	ranges, err := node.Ranges(ctx, rangedesc.Span{})
	must(err)
	add := rangedesc.Change{Type: rangedesc.AddVoter, StoreID: 2}
	desc, err := node.ChangeReplicas(ctx, ranges[0].Desc, add)
	must(err)
	fmt.Println(desc.Placement(0).Voters)

	_, err = node.ChangeReplicas(ctx, ranges[0].Desc, add)
	fmt.Println(errors.Is(err, rangekit.ErrDescriptorChanged))
	// Output:
	// [s1 s2]
	// true
}

func ExampleClient_Scatter() {
	ctx := context.Background()
	node, stop := startNodes(ctx, 3)
	defer stop()

	must(node.Split(ctx, []byte("e"), []byte("i"), []byte("m"), []byte("q"), []byte("u")))
	_, err := node.Scatter(ctx, rangedesc.Span{}, scatter.Options{})
	must(err)
	ranges, err := node.Ranges(ctx, rangedesc.Span{})
	must(err)
	leaders := map[rangedesc.StoreID]int{}
	for _, r := range ranges {
		leaders[r.Leader]++
	}
	fmt.Println(leaders)
	// Output: map[s1:2 s2:2 s3:2]
}
