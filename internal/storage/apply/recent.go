package apply

import "sync"

// recent shows readers the writes of the entries that have applied and are not yet on the
// disk. It shares the overlay's chunks, but never the part that a command is filling. It is
// for any goroutine.
type recent struct {
	mu sync.Mutex
	pending
}

// publish adds what has been written since the last call.
func (r *recent) publish(l writeList) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lists[fresh] = l
}

func (r *recent) startFlush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending.startFlush()
}

// endFlush must come before the chunks are used again.
func (r *recent) endFlush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending.endFlush()
}

func (r *recent) lookUp(key []byte) (value []byte, exists, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pending.lookUp(key)
}

// Published returns the size of the writes that readers are shown. It is for any goroutine.
func (r *Range) Published() int {
	r.recent.mu.Lock()
	defer r.recent.mu.Unlock()
	return r.recent.bytes()
}
