package store

import (
	"runtime"

	"github.com/rangekit/rangekit/internal/storage/apply"
)

// job is work that the loop has a worker do for a replica.
type job struct {
	// work runs on the worker, and must not touch the member. Its error halts the replica.
	work func(*apply.Applier) error
	// ended then runs on the loop, even if the replica has stopped.
	ended func()
	// A long job gets a goroutine of its own and no applier, so that a few cannot hold
	// every worker. Each has megabytes to flush, which bounds their number.
	long bool

	handle *Range
}

// workers is the goroutines that run the loop's jobs.
type workers struct {
	store *Store
	jobs  chan *job
}

func newWorkers(s *Store) *workers { return &workers{store: s, jobs: make(chan *job, 1024)} }

func (w *workers) start() {
	for range min(max(runtime.GOMAXPROCS(0), 4), 16) {
		w.store.tasks.Go(func() {
			applier := apply.New(w.store.cfg.Machine)
			for j := range w.jobs {
				w.run(j, applier)
			}
		})
	}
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
