package disk

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// expireAfter is the longest that an iterator is kept for reuse. While it is open, no
// memtable or table that it has seen can be freed.
const expireAfter = 100 * time.Millisecond

// iterPool lets readers use an iterator one after another until the next write. Opening
// one costs more than a lookup does, and would take a sixth from the speed of small
// reads. It is for any goroutine.
type iterPool struct {
	writes atomic.Uint64 // How many writes to the disk have returned.
	idle   sync.Pool     // Of *PooledIter, which may have expired since it was put there.

	mu    sync.Mutex
	all   []*PooledIter // Those that have not expired.
	timer *time.Timer   // Expires them.
}

// PooledIter is an iterator without bounds, which its user must leave so.
type PooledIter struct {
	*pebble.Iterator
	pool   *iterPool
	writes uint64 // The pool's count when the iterator was opened.
	state  atomic.Int32
}

// The states of a PooledIter. The timer closes one that expires while it is idle. One
// that expires while it is in use is closed by its user, in Release.
const (
	inUse = iota
	idle
	expired
)

// AcquireIter returns an iterator that sees every write that has returned. The caller
// must Release it.
func (d *Disk) AcquireIter() (*PooledIter, error) {
	writes := d.iters.writes.Load()
	it, _ := d.iters.idle.Get().(*PooledIter)
	if it == nil || !it.state.CompareAndSwap(idle, inUse) {
		it = d.iters.add()
	} else if it.writes == writes {
		return it, nil
	}
	it.close()
	iter, err := Iter(d.db, keys.Bounds{})
	it.Iterator, it.writes = iter, writes
	return it, err
}

// Release gives the iterator back. One that has met an error is not used again.
func (it *PooledIter) Release() {
	if it.Error() == nil && it.state.CompareAndSwap(inUse, idle) {
		it.pool.idle.Put(it)
	} else {
		it.close()
	}
}

func (it *PooledIter) close() {
	if it.Iterator != nil {
		_ = it.Close() // It only repeats the errors of reads.
		it.Iterator = nil
	}
}

func (p *iterPool) add() *PooledIter {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.all) == 0 {
		p.timer = time.AfterFunc(expireAfter, p.expire)
	}
	it := &PooledIter{pool: p}
	p.all = append(p.all, it)
	return it
}

func (p *iterPool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, it := range p.all {
		if it.state.Swap(expired) == idle {
			it.close()
		}
	}
	p.all = nil
	if p.timer != nil {
		p.timer.Stop()
	}
}
