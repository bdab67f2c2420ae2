package jobqueue_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/examples/jobqueue"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	dir := must(os.MkdirTemp("", "jobqueue"))
	defer func() { check(os.RemoveAll(dir)) }()
	check(rangekit.Init(dir))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	// Lead may be called before Open has returned, so it waits for the queue.
	var queue jobqueue.Queue
	ready := make(chan struct{})
	node := must(rangekit.Open(ctx, rangekit.Options{
		Dirs: []string{dir}, Machine: kv.Machine{},
		Lead: func(ctx context.Context, l rangekit.Leadership) {
			select {
			case <-ready:
				queue.Expire(ctx, l)
			case <-ctx.Done():
			}
		},
	}))
	defer func() { check(node.Close()) }()
	queue = jobqueue.Queue{DB: kv.New(node.Client), Lease: 100 * time.Millisecond}
	close(ready)

	check(queue.Add(ctx, map[string]string{"1": "bake"}))
	fmt.Println("waiting:", must(queue.Depth(ctx)))

	var backup bytes.Buffer
	check(node.Export(ctx, rangedesc.Span{}, &backup, rangekit.BulkOptions{}))
	fmt.Println("backed up:", must(rangekit.VerifyArchive(&backup, rangekit.BulkOptions{})).Pairs)

	// The worker fails once, and gets the job again when its lease has ended.
	tries := 0
	err := queue.Work(ctx, func(text string) bool {
		tries++
		fmt.Println("try", tries, "to", text)
		if tries == 2 {
			stop()
		}
		return false
	})
	fmt.Println(err)
	// Output:
	// waiting: 1
	// backed up: 1
	// try 1 to bake
	// try 2 to bake
	// context canceled
}
