package raftgroup

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/retry"
)

// deadlineMargin is added to a copy of a caller's deadline. If the copy expired first,
// the caller would see a failure, and not that its own time had run out.
const deadlineMargin = time.Second

// Transfer is a snapshot that a leader is sending.
type Transfer struct {
	To     rangedesc.Replica
	Urgent bool // The range is short of a replica, so it should go before others.
	// Sent and Total are for the Env to count its bytes in.
	Sent, Total atomic.Int64

	tasks  *tasks
	header Header // Set by Begin.
}

// Header says whose a snapshot is, and for whom.
type Header struct {
	Range    rangedesc.RangeID
	From, To rangedesc.Replica
	Term     uint64 // The sender's.
}

// Begin keeps the log from being truncated until the snapshot has ended, so that the
// recipient can go on from it. It fails with replica.ErrNotLeader on a follower.
func (t *Transfer) Begin(ctx context.Context) (Header, error) {
	err := t.tasks.asLeader(ctx, func(d *Driver) bool {
		t.header = Header{Range: d.id, From: d.self, To: t.To, Term: d.hard.Term}
		d.pin(t.To.ReplicaID, true)
		return true
	})
	return t.header, err
}

// At says which entry the snapshot is taken at, so that the log before it need not be
// kept. It may be called after Begin.
func (t *Transfer) At(index uint64) {
	t.tasks.post(func(d *Driver) {
		if p := d.peer(t.To.ReplicaID); p != nil && p.pinned {
			p.pinnedAt = index
		}
	})
}

func (d *Driver) pin(id rangedesc.ReplicaID, pinned bool) {
	if p := d.peer(id); p != nil {
		p.pinned, p.pinnedAt = pinned, d.log.Truncated()
	}
}

// acknowledgement is what the recipient would say of a log that matches up to index.
func (h Header) acknowledgement(index uint64) *Message {
	return &Message{Range: h.Range, From: h.To, To: h.From, Type: int32(raftpb.MsgAppResp), Term: h.Term, Index: index}
}

// Transfers returns the snapshots that are being sent. It is for any goroutine.
func (d *Driver) Transfers() []*Transfer {
	d.tasks.mu.Lock()
	defer d.tasks.mu.Unlock()
	return slices.Clone(d.tasks.transfers)
}

// register returns a new transfer, or nil if its recipient already has one on the way.
func (t *tasks) register(to rangedesc.Replica, urgent bool) *Transfer {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.ContainsFunc(t.transfers, func(other *Transfer) bool { return other.To.ReplicaID == to.ReplicaID }) {
		return nil
	}
	transfer := &Transfer{To: to, Urgent: urgent, tasks: t}
	t.transfers = append(t.transfers, transfer)
	return transfer
}

func (t *tasks) unregister(transfer *Transfer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.transfers = slices.DeleteFunc(t.transfers, func(other *Transfer) bool { return other == transfer })
}

// send has the Env send one snapshot. If it arrives, replication resumes at once.
func (t *tasks) send(ctx context.Context, transfer *Transfer) error {
	index, err := t.env.SendSnapshot(ctx, transfer)
	ack := transfer.header.acknowledgement(index)
	t.post(func(d *Driver) {
		d.pin(transfer.To.ReplicaID, false)
		if err == nil && ack.Validate() == nil {
			_, _ = d.Step(ack) // An index that the log lacks is dropped, and the snapshot is sent again.
		}
	})
	return err
}

// SendSnapshot implements replica.Group. It fills a learner for its change.
func (t *tasks) SendSnapshot(ctx context.Context, to rangedesc.Replica, urgent bool) error {
	transfer := t.register(to, urgent)
	if transfer == nil {
		return errors.New("a snapshot is already on its way")
	}
	defer t.unregister(transfer)
	// A recipient declines while it holds a stale neighbour or a reservation that
	// it is about to drop, so it is worth asking again.
	deadline, _ := ctx.Deadline()
	deadline = deadline.Add(deadlineMargin)
	policy := retry.Options{
		MaxAttempts: 8, InitialBackoff: 10 * time.Millisecond, MaxBackoff: time.Second,
		AttemptTimeout: time.Until(deadline), Retryable: func(err error) bool { return errors.Is(err, replica.ErrBusy) },
	}
	return retry.Do(ctx, policy, func(ctx context.Context) error { return t.send(ctx, transfer) })
}

// startCatchUp sends a snapshot to a follower that the log no longer reaches, for as
// long as the replica leads in term.
func (t *tasks) startCatchUp(from, to rangedesc.Replica, term uint64) {
	transfer := t.register(to, true)
	if transfer == nil {
		return
	}
	t.env.Go(func() {
		defer t.unregister(transfer)
		sender, _ := t.env.Store(from.StoreID)
		recipient, _ := t.env.Store(to.StoreID)
		limits := learner.Options{Bytes: t.size(), SnapshotRate: learner.LowerRate(sender.SnapshotRate, recipient.SnapshotRate)}
		ctx, cancel := context.WithTimeout(t.life, limits.Timeout())
		defer cancel()
		t.env.Go(func() {
			defer cancel()
			_, _ = t.replica().Await(ctx, func(s *replica.Status) bool { // Whatever ends the wait ends the snapshot.
				return s.Term != term || s.Leader != s.ID || s.Desc.Removed(to.ReplicaID)
			})
		})
		if t.send(ctx, transfer) != nil {
			_ = retry.Options{InitialBackoff: 300 * time.Millisecond}.Wait(ctx, 1) // This holds off the next.
		}
	})
}
