package store

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// A leader may delegate a snapshot to a follower. The leader still owns the learner and the deadline, and
// pins its log. The snapshot goes in its name and term, so the recipient judges it as it would the leader's own.

const (
	// A delegate reports every delegateReportEvery, and is given up after delegateSilence without a report.
	delegateReportEvery = 250 * time.Millisecond
	delegateSilence     = 3 * time.Second
	// delegateStopWait is how long a snapshot that is cancelled waits to hear that its delegate has stopped.
	// At its deadline it need not wait, since the delegate has that too.
	delegateStopWait = 500 * time.Millisecond
	// A store that has failed as a delegate is not asked again for shunDelegateFor.
	shunDelegateFor = 30 * time.Second
)

// shunnedDelegates is for any goroutine.
type shunnedDelegates struct {
	mu    sync.Mutex
	until map[rangedesc.StoreID]time.Time
}

func (s *shunnedDelegates) add(id rangedesc.StoreID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until == nil {
		s.until = map[rangedesc.StoreID]time.Time{}
	}
	s.until[id] = time.Now().Add(shunDelegateFor)
}

func (s *shunnedDelegates) has(id rangedesc.StoreID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.until[id])
}

// chooseDelegate draws one of the fit replicas that are nearest to the recipient. The leader wins
// a tie unless the snapshot would have to queue here. It reports false if the leader is to send.
func (x *sender) chooseDelegate(r *Range, to rangedesc.Replica) (_ rangedesc.Replica, found bool) {
	cfg := &x.store.cfg
	if cfg.Nearness == nil || cfg.Protocol() < 2 || r.size.Load().Most() == 0 {
		return rangedesc.Replica{}, false
	}
	self := rangedesc.Replica{NodeID: cfg.Ident.Node, StoreID: cfg.Ident.Store}
	best, most := []rangedesc.Replica{self}, cfg.Nearness(self.NodeID, to.NodeID)
	queues := x.large(r) && x.slots.Busy() >= snapshotSlots
	for _, follower := range r.Status().Desc.Replicas {
		if !x.mayDelegate(r, follower, to) {
			continue
		}
		leaderWinsTies := best[0] == self && !queues
		switch nearness := cfg.Nearness(follower.NodeID, to.NodeID); {
		case nearness > most:
			best, most = []rangedesc.Replica{follower}, nearness
		case nearness == most && !leaderWinsTies:
			best = append(best, follower)
		}
	}
	chosen := best[rand.IntN(len(best))]
	return chosen, chosen != self
}

// mayDelegate reports whether a replica could send a snapshot as well as its leader would.
func (x *sender) mayDelegate(r *Range, follower, to rangedesc.Replica) bool {
	s := x.store
	if follower.StoreID == s.ID() || follower.StoreID == to.StoreID || follower.Type == rangedesc.Learner {
		return false
	}
	own, _, _ := s.cfg.Liveness.Store(s.ID())
	recipient, _, _ := s.cfg.Liveness.Store(to.StoreID)
	other, _, _ := s.cfg.Liveness.Store(follower.StoreID)
	rate := learner.LowerRate(own.SnapshotRate, recipient.SnapshotRate) // What the deadline allows for.
	return other.Live && learner.LowerRate(rate, other.SnapshotRate) == rate && r.Ailments().Fit(follower) && !x.shunned.has(follower.StoreID)
}

// delegate has a follower send a snapshot, and returns once that has ended.
func (x *sender) delegate(ctx context.Context, r *Range, t *raftgroup.Transfer, follower rangedesc.Replica) (uint64, error) {
	h, err := t.Begin(ctx)
	if err != nil {
		return 0, err
	}
	// What the leader has applied has the recipient in its descriptor, and its log goes on from there.
	var least uint64
	err = x.store.call(ctx, func(l *loop) {
		l.with(r, func(m *member) {
			least = m.applied.Last.Index
			m.driver.ShareCommit(follower.StoreID)
		})
	})
	if err != nil || least == 0 {
		return 0, errs.Join(err, r.refusal())
	}
	t.At(least)
	t.Total.Store(r.TotalBytes())
	stream, err := x.store.cfg.Peers.Snapshot(ctx, follower.NodeID)
	if err != nil {
		return 0, remote(err)
	}
	defer stream.Close()
	request := snapshotHeader(ctx, h, t.Urgent)
	request.Sender, request.Delegation = follower.StoreID, &wire.Delegation{Start: r.Status().Desc.Span.Start, Index: least}
	index, err := superviseDelegate(ctx, stream, request, &t.Sent)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return index, err
}

// superviseDelegate speaks the leader's side of a delegation. It gives up on a delegate that falls silent, or that
// has not begun by half of the time, so that the leader has the other half.
func superviseDelegate(ctx context.Context, stream wire.Stream, request *wire.SnapshotHeader, sent *atomic.Int64) (uint64, error) {
	startBy := time.Now().Add(request.Timeout / 2)
	silence := time.AfterFunc(delegateSilence, stream.Close)
	defer silence.Stop()
	if err := stream.Send(wire.Encode(request)); err != nil {
		return 0, remote(err)
	}
	defer context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.Canceled) {
			stream.Close()
			return
		}
		time.AfterFunc(delegateStopWait, stream.Close)
		_ = stream.Send(nil) // If this is lost, so is the stream.
	})()
	for {
		var m wire.SnapshotReply
		if err := wire.Receive(stream, &m); err != nil {
			return 0, remote(err)
		}
		if err := m.Error.Err(); err != nil {
			return 0, remote(err)
		}
		sent.Store(m.Sent)
		switch {
		case !m.Pending && m.Index >= request.Delegation.Index:
			return m.Index, nil
		case !m.Pending:
			return 0, errors.New("its snapshot was too old")
		case !m.Begun && time.Now().After(startBy):
			return 0, errors.New("it has yet to begin")
		}
		silence.Reset(delegateSilence)
	}
}

// SendSnapshotFor speaks the delegate's side of a stream that began with h.
func (s *Store) SendSnapshotFor(stream wire.Stream, h *wire.SnapshotHeader) {
	ctx, cancel := context.WithTimeout(s.ctx, h.Timeout)
	defer cancel()
	s.tasks.Go(func() {
		_, _ = stream.Recv() // A frame and an error both mean that the leader wants no more.
		cancel()
	})
	defer context.AfterFunc(s.ctx, stream.Close)()
	var sent atomic.Int64
	var begun atomic.Bool
	ended := make(chan *wire.SnapshotReply, 1)
	running := s.tasks.Go(func() {
		index, err := s.sender.sendFor(ctx, h, &sent, &begun)
		ended <- &wire.SnapshotReply{Index: index, Error: wire.EncodeError(err), Sent: sent.Load()}
	})
	for tick := time.Tick(delegateReportEvery); running; {
		var m *wire.SnapshotReply
		select {
		case m = <-ended:
		case <-tick:
			m = &wire.SnapshotReply{Pending: true, Begun: begun.Load(), Sent: sent.Load()}
		}
		running = stream.Send(wire.Encode(m)) == nil && m.Pending
	}
}

// sendFor sends the snapshot that a leader has asked for.
func (x *sender) sendFor(ctx context.Context, h *wire.SnapshotHeader, sent *atomic.Int64, begun *atomic.Bool) (uint64, error) {
	r, least := x.store.Find(h.Delegation.Start), h.Delegation.Index
	if r == nil || r.id != h.Range {
		return 0, x.store.errNoReplica()
	}
	if _, err := r.await(ctx, Basis{Local: true, Index: least}, true); err != nil {
		return 0, err
	}
	return x.transmit(ctx, r, &outgoing{
		to: h.To, urgent: h.Urgent, sent: sent,
		begin: func(context.Context) (raftgroup.Header, error) {
			return raftgroup.Header{Range: h.Range, From: h.From, To: h.To, Term: h.Term}, r.Status().Stopped
		},
		opened: func(image *wire.Image) error {
			if at := image.Applied.Last; at.Index < least || at.Term > h.Term {
				return errors.Newf("its replica is at index %d of term %d, which the leader's log may not go on from", at.Index, at.Term)
			}
			begun.Store(true)
			return nil
		},
	})
}
