package transport

import (
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/base"
)

// workerIdleTimeout is how long a goroutine of a pool may stay without work.
const workerIdleTimeout = time.Second

// workerPool runs each job at once on a goroutine of its own, and reuses those that
// have finished. A new goroutine must grow its stack again, and sparing that is
// worth over a tenth of the throughput of a dialled client's small reads.
//
// Its owner runs reap on one goroutine for as long as the pool is in use.
type workerPool struct {
	jobs     chan func() // Unbuffered, so a send reaches an idle worker. Nil stops that worker.
	finished base.Bell   // Rung after each job, so that an unused pool needs no timer.
	workers  sync.WaitGroup
}

func newWorkerPool() *workerPool {
	return &workerPool{jobs: make(chan func()), finished: base.NewBell()}
}

// run starts job, and never blocks.
func (p *workerPool) run(job func()) {
	select {
	case p.jobs <- job:
	default:
		p.workers.Go(func() { p.work(job) })
	}
}

func (p *workerPool) work(job func()) {
	for job != nil {
		job()
		p.finished.Ring()
		job = <-p.jobs
	}
}

// reap stops idle workers until stop is closed, and then stops all and waits for
// them. By then run must have been called for the last time.
func (p *workerPool) reap(stop <-chan struct{}) {
	defer p.workers.Wait()
	defer close(p.jobs)
	for {
		select {
		case <-p.finished:
		case <-stop:
			return
		}
		select {
		case <-time.After(workerIdleTimeout):
		case <-stop:
			return
		}
		p.stopIdle()
	}
}

func (p *workerPool) stopIdle() {
	for {
		select {
		case p.jobs <- nil:
		default:
			return
		}
	}
}
