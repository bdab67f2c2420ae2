package engine

import (
	"context"
	"sync"

	"github.com/cockroachdb/errors"
)

var errClosed = errors.New("the disk is closed")

// queue runs operations in order, on a goroutine that lives while there are any. It needs
// no bound of its own. An operation stands for a waiting caller, a replica or a round of
// the loop, and the loop runs no rounds while the engine is stalled.
type queue struct {
	watch  *Watch // Times the operation that is running, unless it is nil.
	runner sync.WaitGroup

	mu      sync.Mutex
	ops     []func()
	running bool
	closed  bool
}

// add queues op, and reports false if the queue is closed.
func (q *queue) add(op func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	q.ops = append(q.ops, op)
	if !q.running {
		q.running = true
		q.runner.Go(q.run)
	}
	return true
}

// do queues op and returns its error. If ctx ends first, op still runs.
func (q *queue) do(ctx context.Context, op func() error) error {
	result := make(chan error, 1)
	if !q.add(func() { result <- op() }) {
		return errClosed
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// close refuses further operations, and waits for those that are queued.
func (q *queue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.runner.Wait()
}

func (q *queue) run() {
	for ops := q.take(); len(ops) > 0; ops = q.take() {
		for _, op := range ops {
			q.watch.Start()
			op()
			q.watch.Stop()
		}
	}
}

// take returns the operations that wait. If there are none, the goroutine must end.
func (q *queue) take() []func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	ops := q.ops
	q.ops, q.running = nil, len(ops) > 0
	return ops
}
