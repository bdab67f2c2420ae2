package jobqueue_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/examples/jobqueue"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangetest"
)

func TestEveryJobIsDoneThoughWorkersAndALeaderFail(t *testing.T) {
	var shared atomic.Pointer[jobqueue.Queue]
	lead := func(ctx context.Context, l rangekit.Leadership) {
		if queue := shared.Load(); queue != nil {
			queue.Expire(ctx, l)
		}
	}
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Lead: lead}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, stop := context.WithCancel(t.Context())
		queue := jobqueue.Queue{DB: kv.New(c.Client()), Lease: 4 * time.Second}
		shared.Store(&queue)
		check(c.Client().Split(ctx, []byte("job/5"))) // That also calls Lead again.
		var tried, done sync.Map
		var workers sync.WaitGroup
		for range 3 {
			workers.Go(func() {
				err := queue.Work(ctx, func(text string) bool {
					_, again := tried.LoadOrStore(text, true)
					done.Store(text, again)
					return again
				})
				if ctx.Err() == nil {
					t.Error(err)
				}
			})
		}
		texts := map[string]string{}
		for i := range 20 {
			texts[fmt.Sprint(i)] = fmt.Sprint("text ", i)
		}
		check(queue.Add(ctx, texts))
		time.Sleep(time.Second)
		c.Crash(1)
		time.Sleep(time.Minute)
		for _, text := range texts {
			if finished, _ := done.Load(text); finished != true {
				t.Errorf("%s was not done", text)
			}
		}
		if depth := must(queue.Depth(ctx)); depth != 0 {
			t.Errorf("%d jobs are left", depth)
		}
		stop()
		workers.Wait()
	})
}

func TestQueueDoesAJobThatIsAddedAgain(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		q := jobqueue.Queue{DB: kv.New(c.Client()), Lease: time.Second}
		check(q.Add(ctx, map[string]string{"1": "bake", "2": "sweep"}))
		var did []string
		_ = q.Work(ctx, func(text string) bool {
			if did = append(did, text); text == "sweep" { // The first is done and gone.
				check(q.Add(ctx, map[string]string{"1": "bake"}))
			}
			return true
		})
		if depth, err := q.Depth(t.Context()); depth != 0 || err != nil {
			t.Errorf("the idle worker did %v, and left %d jobs, %v", did, depth, err)
		}
	})
}
