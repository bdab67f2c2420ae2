package transport

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestPoolRunsJobsAtOnceAndStopsIdleWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 100
		c, stop := newWorkerPool(), make(chan struct{})
		var reaper sync.WaitGroup
		reaper.Go(func() { c.reap(stop) })
		before := runtime.NumGoroutine()
		workers := func() int {
			synctest.Wait()
			return runtime.NumGoroutine() - before
		}
		for range 3 {
			var together sync.WaitGroup
			together.Add(jobs)
			for range jobs {
				c.run(func() {
					together.Done()
					together.Wait()
				})
			}
			if n := workers(); n < jobs/2 || n > jobs*3/2 {
				t.Fatalf("%d jobs at a time left %d goroutines", jobs, n)
			}
		}
		time.Sleep(2 * workerIdleTimeout)
		if workers() > jobs/10 {
			t.Errorf("%d goroutines stay with nothing to do", workers())
		}
		c.run(func() {})
		close(stop)
		reaper.Wait() // The bubble fails if any worker is left.
	})
}
