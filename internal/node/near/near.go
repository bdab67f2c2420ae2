// Package near lets any replica serve reads. For a linearizable one, the replica gets a commit index
// that its leader has confirmed, and applies its log that far. Only the index crosses between them.
package near

import (
	"context"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

const (
	// indexTimeout is how long a replica tries to reach its leader, before its reads go to another.
	indexTimeout = 2 * time.Second
	// gatherFor is the longest that a question waits for the one before it, while reads join it.
	gatherFor = 2 * time.Millisecond
)

// Reads is a node's. It is for any goroutine.
type Reads struct {
	router *route.Router

	mu     sync.Mutex
	latest map[*store.Range]*question // Of the replicas that have one unanswered.
}

// question asks a leader for an index, on behalf of the reads that began before it was sent.
type question struct {
	sent  bool          // Guarded by Reads.mu.
	done  chan struct{} // Closing it passes the rest to the reads.
	index uint64
	err   error
}

// New returns a node's reads, whose goroutines end with the router.
func New(router *route.Router) *Reads {
	return &Reads{router: router, latest: map[*store.Range]*question{}}
}

// Basis returns what a read on r must see, if it begins now in a mode other than FromLeader.
func (x *Reads) Basis(ctx context.Context, r *store.Range, mode wire.ReadMode) (store.Basis, error) {
	switch st := r.Status(); {
	case st.Stopped != nil:
		return store.Basis{}, st.NotLeader()
	case mode == wire.FromNearestStale:
		return store.Basis{Local: true}, nil
	case st.Leading:
		return store.Basis{}, nil
	}
	q := x.join(r)
	if q == nil {
		return store.Basis{}, base.ErrNodeClosing
	}
	select {
	case <-q.done:
		return store.Basis{Local: true, Index: q.index}, q.err
	case <-ctx.Done():
		return store.Basis{}, errs.Classify(base.ErrUnavailable, errs.Wrapf(ctx.Err(), "%v did not hear from its leader", r.ID()))
	}
}

// join returns a question that has yet to be sent, or nil if the node has closed.
func (x *Reads) join(r *store.Range) *question {
	x.mu.Lock()
	defer x.mu.Unlock()
	last := x.latest[r]
	if last != nil && !last.sent {
		return last
	}
	q := &question{done: make(chan struct{})}
	started := x.router.Go(func(ctx context.Context) { x.send(ctx, r, q, last) })
	if !started {
		return nil
	}
	x.latest[r] = q
	return q
}

// send asks q, after the question before it, which may be nil.
func (x *Reads) send(ctx context.Context, r *store.Range, q, before *question) {
	defer close(q.done)
	if before != nil {
		select {
		case <-before.done:
		case <-time.After(gatherFor):
		}
	}
	x.mu.Lock()
	q.sent = true
	x.mu.Unlock()

	q.index, q.err = x.ask(ctx, r)

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.latest[r] == q {
		delete(x.latest, r)
	}
}

func (x *Reads) ask(ctx context.Context, r *store.Range) (index uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	args := &wire.Admin{Range: r.ID(), Follower: r.Store().ID()}
	resp, err := x.router.Request(ctx, &wire.Request{Kind: wire.KindReadIndex, Span: r.Status().Desc.Span, Admin: args})
	if err != nil {
		return 0, errs.Errorf("%w, and gave no index: %v", r.Status().NotLeader(), err)
	}
	return resp.Index, nil
}
