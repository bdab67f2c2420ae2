package transport

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCrewRunsJobsAtOnceAndThenGoesHome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 100
		c, stop := newCrew(), make(chan struct{})
		var tending sync.WaitGroup
		tending.Go(func() { c.tend(stop) })
		before := runtime.NumGoroutine()
		members := func() int {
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
			if n := members(); n < jobs/2 || n > jobs*3/2 {
				t.Fatalf("%d jobs at a time left %d goroutines", jobs, n)
			}
		}
		if time.Sleep(2 * crewLinger); members() > jobs/10 {
			t.Errorf("%d goroutines stay with nothing to do", members())
		}
		c.run(func() {})
		close(stop)
		tending.Wait() // The bubble fails if any member is left.
	})
}
