package raftgroup

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// defaultMaxSnapshots is as many large ranges as a scatter moves at once by default.
const defaultMaxSnapshots = 16

// HostConfig is what a [Host] starts from. Store, Storage and Transport are required.
type HostConfig struct {
	Store     rangedesc.StoreID
	Storage   Storage
	Transport Transport
	// Retention says how much log is kept. Zero is DefaultRetention.
	Retention Retention
	// MaxSnapshots is how many snapshots the store sends at once, and also how many it
	// restores at once. Others wait their turn, within their deadlines. Zero is 16.
	MaxSnapshots int
	// Hooks are for tests.
	Hooks Hooks
}

func (c HostConfig) validate() error {
	switch keep := c.Retention; {
	case c.Store < 1 || c.Storage == nil || c.Transport == nil:
		return errors.New("a host needs a positive Store, a Storage and a Transport")
	case keep.MinBytes < 0 || keep.MaxBytes < keep.MinBytes:
		return errors.Newf("Retention needs 0 <= MinBytes <= MaxBytes, and has %d and %d", keep.MinBytes, keep.MaxBytes)
	case c.MaxSnapshots < 0:
		return errors.Newf("MaxSnapshots cannot be negative, and is %d", c.MaxSnapshots)
	default:
		return nil
	}
}

// Hooks let a test steer and watch a [Host]. Package grouptest sets them, and a
// program in service needs none.
type Hooks struct {
	// ManualElections keeps followers from standing for election, except after
	// Host.Campaign or a hand-over.
	ManualElections bool
	// BeforeTxn runs before a transaction is proposed. It may wait, or fail the proposal.
	BeforeTxn func(ctx context.Context) error
	// CleanUp runs in place of learner.CleanUp, when a leader finds a change abandoned.
	CleanUp func(ctx context.Context, r *replica.Replica) error
	// Started is told of each initialised replica, and Applied of each transaction that
	// one has stored. They run on the range's goroutine, and must not call the Host.
	Started func(r *replica.Replica)
	Applied func(t *Transition)
}

// Host runs all of one store's replicas, over a [Storage] and a [Transport]. It elects
// leaders, replicates and applies commands, sends snapshots, truncates logs, finishes
// abandoned changes and deletes removed replicas. It is safe for concurrent use.
//
// Its groups never sleep, split or merge. A program that needs those uses [Driver].
//
// A method whose context has no deadline gives up after 30 seconds.
type Host struct {
	// There is one goroutine for each replica, one for each store that messages wait for,
	// one that ticks, and one for each snapshot or clean-up under way.

	config     HostConfig
	life       context.Context // Ends when Close begins.
	end        context.CancelFunc
	goroutines sync.WaitGroup // Added to only under mu, and while not closed.
	inboxes    inboxPool
	// A snapshot holds one of its sender's sending, and then one of its recipient's restoring.
	// They are apart so that stores that send to each other cannot wait for each other.
	sending, restoring *semaphore.Weighted

	mu       sync.Mutex // Never held during a call of the Storage or the Transport.
	closed   bool
	workers  map[rangedesc.RangeID]*worker // One for each range that the store has heard of.
	outboxes map[rangedesc.StoreID]*queue[[]byte]
}

// Open starts the replicas that the storage holds. One that cannot be loaded is halted,
// and shows in Trouble. The caller must Close the Host.
func Open(c HostConfig) (*Host, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	stored, err := c.Storage.Load()
	if err != nil {
		return nil, errors.Wrapf(err, "loading %v", c.Store)
	}
	if err := checkOwner(stored, c.Store); err != nil {
		return nil, err
	}
	h := &Host{config: c, workers: map[rangedesc.RangeID]*worker{}, outboxes: map[rangedesc.StoreID]*queue[[]byte]{}}
	snapshots := int64(cmp.Or(c.MaxSnapshots, defaultMaxSnapshots))
	h.sending = semaphore.NewWeighted(snapshots)
	h.restoring = semaphore.NewWeighted(snapshots)
	h.life, h.end = context.WithCancel(context.Background())
	for id, records := range stored {
		w := newWorker(h, id)
		w.load(records)
		h.workers[id] = w
	}
	for _, w := range h.allWorkers() {
		h.spawn(w.run)
	}
	h.spawn(h.tick)
	return h, nil
}

// Close stops every replica, and waits for the Host's goroutines. The Storage is not
// used afterwards. A second call does nothing.
func (h *Host) Close() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.end()
	h.goroutines.Wait()
}

// spawn runs task on a goroutine that Close waits for, or returns false once Close has begun.
func (h *Host) spawn(task func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.goroutines.Go(task)
	}
	return !h.closed
}

// tick is the goroutine that keeps every range's time. A range that is busy misses ticks.
func (h *Host) tick() {
	ticker := time.NewTicker(Tick)
	defer ticker.Stop()
	for {
		select {
		case <-h.life.Done():
			return
		case <-ticker.C:
		}
		for _, w := range h.allWorkers() {
			if w.current.Load() != nil {
				w.ticks.Ring()
			}
		}
	}
}

func (h *Host) allWorkers() []*worker {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.workers))
}

// worker returns a range's worker. It fails with ErrNotLeader if there is none.
func (h *Host) worker(id rangedesc.RangeID) (*worker, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch w := h.workers[id]; {
	case h.closed:
		return nil, h.errClosed()
	case w == nil:
		return nil, h.errNoReplica(id)
	default:
		return w, nil
	}
}

// ensureWorker returns a range's worker, which it starts if there is none.
func (h *Host) ensureWorker(id rangedesc.RangeID) (*worker, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, h.errClosed()
	}
	w := h.workers[id]
	if w == nil {
		w = newWorker(h, id)
		h.workers[id] = w
		h.goroutines.Go(w.run)
	}
	return w, nil
}

func (h *Host) errClosed() error {
	return errors.Newf("%w: %v is closed", replica.ErrNotLeader, h.config.Store)
}

func (h *Host) errNoReplica(id rangedesc.RangeID) error {
	return errors.Newf("%w: %v has no replica of %v", replica.ErrNotLeader, h.config.Store, id)
}

// Replica returns the store's replica of a range, on which package learner makes
// changes. It fails with replica.ErrNotLeader if the store has no data of that range.
func (h *Host) Replica(id rangedesc.RangeID) (*replica.Replica, error) {
	w, err := h.worker(id)
	if err != nil {
		return nil, err
	}
	if r := w.replica(); r != nil {
		return r, nil
	}
	return nil, h.errNoReplica(id)
}

// Trouble returns what is wrong with each range that needs an operator. Its replica has
// halted, if the error is replica.ErrHalt, or else keeps failing to finish a change.
func (h *Host) Trouble() map[rangedesc.RangeID]error {
	trouble := map[rangedesc.RangeID]error{}
	for _, w := range h.allWorkers() {
		if err := w.trouble(); err != nil {
			trouble[w.id] = err
		}
	}
	return trouble
}
