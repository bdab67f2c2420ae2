package store

import (
	"runtime"
	"time"

	"github.com/rangekit/rangekit/internal/storage/apply"
)

// slowJob is how long a job may hold a worker before another takes the worker's place.
const slowJob = 100 * time.Millisecond

// job is work that the loop has a worker do for a replica.
type job struct {
	// work runs on the worker, and must not touch the member. Its error halts the replica.
	work func(*apply.Applier) error
	// ended then runs on the loop, even if the replica has stopped.
	ended func()
	// A long job gets a goroutine of its own at once, and no applier.
	long bool

	handle *Range
}

// workers is the goroutines that run the loop's jobs. A few do nearly all the work, so that
// they leave the loop its share of the CPU. But no job can hold up the others for long: a
// worker whose job is slow is replaced. A replica has two jobs at most, which bounds the
// goroutines.
type workers struct {
	store *Store
	jobs  chan *job
}

func newWorkers(s *Store) *workers { return &workers{store: s, jobs: make(chan *job, 1024)} }

func (w *workers) start() {
	for range min(max(runtime.GOMAXPROCS(0), 4), 16) {
		w.hire(w.await)
	}
}

// await returns the next job, or nil once the workers are closed.
func (w *workers) await() *job { return <-w.jobs }

// poll returns the next job, or nil if none is waiting.
func (w *workers) poll() *job {
	select {
	case j := <-w.jobs:
		return j
	default:
		return nil
	}
}

// hire starts a worker, which runs jobs until next has none or one of them is slow.
func (w *workers) hire(next func() *job) {
	w.store.tasks.Go(func() {
		applier := apply.New(w.store.cfg.Machine)
		replace := time.AfterFunc(slowJob, func() {
			w.hire(next)
			w.hire(w.poll) // The jobs behind may be slow too. Doubling gets through thousands in a second.
		})
		for replace.Stop() {
			j := next()
			if j == nil {
				return
			}
			replace.Reset(slowJob)
			w.run(j, applier)
		}
	})
}

func (w *workers) full() bool { return len(w.jobs) == cap(w.jobs) }

// give starts a job. Only the loop calls it, and not when the workers are full.
func (w *workers) give(r *Range, j *job) {
	j.handle = r
	if j.long {
		w.store.tasks.Go(func() { w.run(j, nil) })
	} else {
		w.jobs <- j
	}
}

func (w *workers) run(j *job, a *apply.Applier) {
	err := j.work(a)
	w.store.inbox.post(func(l *loop) { l.endJob(j, err) })
}

func (w *workers) close() { close(w.jobs) }

func (l *loop) endJob(j *job, err error) {
	l.with(j.handle, func(m *member) {
		if err != nil {
			m.driver.Halt(err)
		}
	})
	j.ended()
}
