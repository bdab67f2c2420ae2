package raftgroup

import (
	"sync/atomic"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// worker is a store's goroutine for one range. It makes every call of the Storage for
// that range, and runs in turn each replica of it that the store has. In between it
// keeps the tombstone, and has a goroutine only while it has input.
type worker struct {
	// These are for any goroutine.
	host     *Host
	id       rangedesc.RangeID
	inbox    *inbox
	posted   *queue[func()]
	ticks    base.Bell
	room     *semaphore.Weighted    // Bounds the calls that are unanswered.
	parked   atomic.Bool            // It has no goroutine. Whoever clears this must run it.
	overflow atomic.Bool            // Work of the driver's did not fit in posted.
	current  atomic.Pointer[Driver] // A copy of driver.
	halted   atomic.Pointer[error]  // Why the replica has halted, or could not be loaded or deleted.
	size     atomic.Int64           // Storage.Size, as of the last tick.

	// The rest belong to the worker's goroutine.
	log      *hostLog
	driver   *Driver // Nil while the store has no replica.
	requests requests
	synced   uint64 // The applied index that is known to be durable.
	sized    uint64 // The applied index at which size was taken.
	// dataDesc is a descriptor of the range, for Storage.Delete. It is set before any data is
	// written, since a write that fails may yet have been made, and cleared once that is deleted.
	dataDesc *rangedesc.Descriptor
}

func newWorker(h *Host, id rangedesc.RangeID) *worker {
	return &worker{
		host: h, id: id, posted: newQueue[func()](), ticks: base.NewBell(),
		inbox: &inbox{queue: newQueue[*Message](), pool: &h.inboxes},
		room:  semaphore.NewWeighted(callBytes), log: &hostLog{storage: h.config.Storage, id: id},
	}
}

// run is the worker's goroutine.
func (w *worker) run() {
	w.settle() // A lone voter leads before it takes its first request.
	for w.host.life.Err() == nil {
		w.takeInput()
		more := w.advance()
		w.inbox.release()
		if more {
			continue
		}
		if w.driver == nil && w.park() {
			return
		}
		w.await()
	}
	w.stopDriver(errors.New("the host was closed"), nil)
}

// park reports whether the goroutine must end, as no input waits or another has taken over.
func (w *worker) park() bool {
	w.parked.Store(true)
	if w.inbox.queue.empty() && w.posted.empty() {
		return true
	}
	return !w.parked.CompareAndSwap(true, false)
}

// unpark follows each push to one of the worker's queues. It is for any goroutine.
func (w *worker) unpark() {
	if w.parked.CompareAndSwap(true, false) {
		w.host.spawn(w.run)
	}
}

// await waits for input, which it leaves for takeInput.
func (w *worker) await() {
	select {
	case <-w.host.life.Done():
	case <-w.inbox.queue.ready:
	case <-w.posted.ready:
	case <-w.ticks:
		w.ticks.Ring()
	}
}

// takeInput takes all that is waiting, so that one write of the log covers it.
func (w *worker) takeInput() {
	for _, m := range w.inbox.take() {
		w.route(m)
	}
	for _, work := range w.posted.take() {
		work()
	}
	if w.overflow.Swap(false) && w.running() {
		w.driver.Halt(errors.New("its storage stalled for so long that work was dropped"))
	}
	select {
	case <-w.ticks:
		w.tick()
	default:
	}
}

func (w *worker) tick() {
	if !w.running() {
		return
	}
	applied := w.driver.Applied().Last.Index
	if applied != w.sized {
		w.measure()
	}
	// What is applied counts as stored, because writeLog syncs it before any truncation.
	w.driver.Tick(Load{Busy: w.requests.reading(), Stored: applied})
}

func (w *worker) measure() {
	applied := w.driver.Applied()
	w.size.Store(w.host.config.Storage.Size(applied.State.Desc))
	w.sized = applied.Last.Index
}

// advance writes the log at most once and the data at most once, and reports whether
// that may have left more to do.
func (w *worker) advance() (more bool) {
	if w.running() {
		w.driver.Drain()
		w.startRequests()
		w.driver.Drain()
		more = w.log.pending()
		w.writeLog()
	}
	if w.running() && w.driver.Unapplied() > 0 {
		more = true
		w.apply()
	}
	if w.running() {
		w.requests.confirmReads(w.driver)
	} else {
		w.requests.abort(w.notLeader)
	}
	return more
}

func (w *worker) startRequests() {
	if w.driver.Replica() == nil { // They were meant for an earlier replica.
		w.requests.abort(w.notLeader)
		return
	}
	w.requests.start(w.driver)
}

// settle advances until only new input can give the replica more to do.
func (w *worker) settle() {
	for more := true; more && w.host.life.Err() == nil; {
		more = w.advance()
	}
}

// writeLog makes the log durable, or else halts the replica.
func (w *worker) writeLog() {
	if w.running() && w.log.Truncated() > w.synced {
		// The entries that go could not be applied again after a crash.
		w.syncData(w.driver.Applied())
	}
	if !w.running() {
		return
	}
	if err := w.log.flush(); err != nil {
		w.driver.Halt(err)
	}
	w.driver.Drain()
}

// running reports whether there is a replica, initialised or not, that has not halted.
func (w *worker) running() bool { return w.driver != nil && w.driver.Stopped() == nil }

// replica returns nil unless there is an initialised replica. It is for any goroutine.
func (w *worker) replica() *replica.Replica {
	if d := w.current.Load(); d != nil {
		return d.Replica()
	}
	return nil
}

// notLeader is for any goroutine.
func (w *worker) notLeader() error {
	if r := w.replica(); r != nil {
		return r.Status().NotLeader()
	}
	return w.host.errNoReplica(w.id)
}

// whyHalted returns why the replica has halted, or nil. It is for any goroutine.
func (w *worker) whyHalted() error {
	if err := w.halted.Load(); err != nil {
		return *err
	}
	return nil
}

// trouble is for any goroutine.
func (w *worker) trouble() error {
	if err := w.whyHalted(); err != nil {
		return err
	}
	if d := w.current.Load(); d != nil {
		return d.Trouble()
	}
	return nil
}
