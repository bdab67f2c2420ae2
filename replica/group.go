// Package replica owns a range's descriptor: who may change it, the
// transactions that do, and what became of each.
//
// A [Replica] sits on a Raft group, which it reaches through [Group]. Package
// raftgroup provides both, and is how most programs get a Replica. They need only
// its [Status], and to pass it to package learner.
//
// A program that must drive Raft itself implements Group, wraps it with [New],
// and tells the Replica what Raft does:
//
//   - [Replica.SetLeader] when the term or the leader changes;
//   - for a committed conf change: [DecodeTxn], after any error of which the
//     replica must stop. Then [State.Apply], store the new state with the applied
//     index, pass each of Descriptor.ConfChanges to Raft, and call
//     [Replica.AppliedTxn];
//   - [Replica.Applied] after any other entries;
//   - [Replica.Restored] after a snapshot, and [Replica.Stop] at the end;
//   - [Replica.Progressed] when a follower answers.
//
// It also calls learner.CleanUp whenever [Replica.Abandoned] is true.
//
// Its Raft must run with PreVote, CheckQuorum, StepDownOnRemoval and
// DisableProposalForwarding. Its votes, pre-votes and their replies must carry
// the index and term of the sender's last applied transaction, and a receiver
// that holds that entry must commit it. Otherwise losing one store in
// mid-change can leave a live quorum that never elects a leader.
package replica

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
)

// The errors of this package and of those built on it. They are the values
// that package rangekit exports under the same names.
var (
	ErrDescriptorChanged = base.ErrDescriptorChanged // See DescriptorChangedError.
	ErrInvalidChange     = base.ErrInvalidChange     // The change breaks a rule.
	ErrUnsafeChange      = base.ErrUnsafeChange      // The change would lose the live quorum.
	ErrSnapshotFailed    = base.ErrSnapshotFailed    // A new replica could not be filled.
	ErrAmbiguous         = base.ErrAmbiguous         // The change may have taken effect, or may yet.
	ErrBusy              = base.ErrBusy              // Another operation has the range.
	ErrCancelled         = base.ErrCancelled         // Replica.Cancel ended the operation.
	ErrNoOperation       = base.ErrNoOperation       // Replica.Cancel did not find it.
	ErrHalt              = base.ErrHalt              // The replica cannot apply an entry as its peers will, and must stop.
	ErrNotLeader         = base.ErrNotLeader         // Nothing was done here: ask the leader.
)

// DescriptorChangedError is [ErrDescriptorChanged] with both descriptors. Get it
// with errors.As.
type DescriptorChangedError struct {
	Expected rangedesc.Descriptor // What the caller took the range to be.
	Actual   rangedesc.Descriptor // What it was.
}

func (e *DescriptorChangedError) Error() string {
	return fmt.Sprintf("%v: expected %v, found %v", ErrDescriptorChanged, e.Expected, e.Actual)
}

// Unwrap returns [ErrDescriptorChanged].
func (e *DescriptorChangedError) Unwrap() error { return ErrDescriptorChanged }

// Group is one replica's Raft group, as its host provides it. Methods are
// called concurrently, with no lock of this package held, and must return once
// ctx ends. Those that need the leader return ErrNotLeader elsewhere.
type Group interface {
	// Propose appends cc to the log, if this replica leads in term, and returns
	// its index. An error means that nothing was appended. Raft must first know
	// of all that the Replica was told is applied, or it appends an empty entry.
	Propose(ctx context.Context, term uint64, cc *raftpb.ConfChangeV2) (index uint64, err error)
	// Progress returns the leader's view of the group. With ping, it also asks
	// every follower for an answer, without waiting for one.
	Progress(ctx context.Context, ping bool) (Progress, error)
	// SendSnapshot fills a learner, and returns only once the snapshot is
	// applied or has stopped. While the range has a learner, the host must keep
	// the log that the learner lacks.
	SendSnapshot(ctx context.Context, to rangedesc.Replica, urgent bool) error
	// HandOver starts to pass the leadership to a voter. Raft ignores this while
	// that voter has a committed transaction to apply, so it should apply first.
	HandOver(ctx context.Context, to rangedesc.Replica) error
	// Store says what the host knows of a store, or false if it does not exist.
	Store(id rangedesc.StoreID) (Store, bool)
}

// Store is what a change needs to know of a store.
type Store struct {
	Node rangedesc.NodeID
	Live bool
	// SnapshotRate is the most bytes a second that it sends and receives in snapshots,
	// or zero if there is no such limit.
	SnapshotRate int64
}

// Progress is the leader's view of its group.
type Progress struct {
	Commit    uint64
	Followers map[rangedesc.ReplicaID]Follower
}

// Follower is the leader's view of one other replica. A Group that sets only Match and
// Answers has every live replica taken for caught up: see [Judge].
type Follower struct {
	Match   uint64 // The last index that it is known to hold.
	Answers uint64 // Grows with each reply from it.

	// Lag is the age of the oldest committed entry that it lacks, or has not applied.
	Lag           time.Duration
	NeedsSnapshot bool // The log no longer reaches it.
	Silent        bool // It has stopped answering.
	Stuck         bool // It says that it makes no progress in applying its log.
	// Unproven says that it is not yet known to have applied all that was committed when
	// the leader's term began, or when it was last behind.
	Unproven bool
}
