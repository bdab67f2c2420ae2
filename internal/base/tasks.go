package base

import "sync"

// Tasks counts the goroutines and calls that use something, so that it can be
// closed after the last. Unlike a WaitGroup, it turns latecomers away.
type Tasks struct {
	mu      sync.RWMutex
	closed  bool
	running sync.WaitGroup
}

// Enter reports whether the caller may proceed. If so, it must Leave.
func (t *Tasks) Enter() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.closed {
		t.running.Add(1)
	}
	return !t.closed
}

// Leave ends an Enter.
func (t *Tasks) Leave() { t.running.Done() }

// Go runs task on a goroutine, unless it is too late. It reports which.
func (t *Tasks) Go(task func()) bool {
	if !t.Enter() {
		return false
	}
	go func() {
		defer t.Leave()
		task()
	}()
	return true
}

// Close turns new tasks away and waits for the others, which the caller must
// already have told to stop.
func (t *Tasks) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.running.Wait()
}
