package raftgroup

import (
	"cmp"
	"context"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Tick is how often a driver that is awake must be ticked. An election starts after
// ten to twenty ticks of silence, and after up to three times that if elections keep failing.
const Tick = 100 * time.Millisecond

const electionTicks = 10

// Checkpoint is how far a replica has applied its log.
type Checkpoint struct {
	State replica.State
	Last  EntryID // The last entry that was applied.
	Conf  EntryID // The last transaction among those, or zero.
}

// DriverConfig is what a [Driver] starts from.
type DriverConfig struct {
	Env  Env
	Log  Log
	Self rangedesc.Replica
	// Applied is what the replica's data holds. For an uninitialised replica, which
	// has no data and only votes, all but State.Desc.RangeID is zero.
	Applied Checkpoint
	// Adopted is the index up to which conf changes were made by other means. The
	// descriptor already has their effect, so they change nothing.
	Adopted uint64
	// Retention says how much log is kept. Zero is DefaultRetention.
	Retention Retention
	// Size returns how many bytes a snapshot would carry. It is called on any
	// goroutine. Nil stands for an empty range.
	Size func() int64
	// CleanUp makes one try at finishing what an earlier owner or leader left. Nil is
	// learner.CleanUp, which is enough unless the range is ever merged.
	CleanUp func(ctx context.Context) error

	// These are a Host's to set.
	admit           func(context.Context, replica.Txn) error // If set, it may refuse a transaction before it is proposed.
	manualElections bool                                     // Only Campaign and a hand-over start an election.
}

// Driver runs one replica's Raft group, for a program that schedules the work itself.
// It keeps Raft clear of the inputs and the states in which it would panic or hang,
// keeps the [replica.Replica] informed, and serves it as its [replica.Group].
//
// A Driver belongs to one goroutine and never waits. Only Replica, Transfers and
// Trouble are for any goroutine. After each call that may have given it work, its
// goroutine calls Drain, and then applies Commands or else NextTxn.
//
// Once it has stopped or halted, its methods do nothing.
type Driver struct {
	// These never change.
	env       Env
	id        rangedesc.RangeID
	replica   *replica.Replica // Nil if the replica is uninitialised.
	retention Retention
	adopted   uint64
	tasks     *tasks

	manualElections bool

	stopped error
	incarnation
}

// incarnation is all of a driver that a snapshot replaces.
type incarnation struct {
	node  *raft.RawNode // Nil while the driver is shelved. See raft.
	log   Log
	self  rangedesc.Replica
	state replica.State

	hard     HardState           // As of the last Drain.
	leader   rangedesc.ReplicaID // Likewise. Zero if unknown.
	stepped  bool                // Raft has taken a message or a tick since, so those and log may be out of date.
	unsynced int32               // How many calls of afterSync have yet to end.
	campaign bool                // An election is to start as soon as it may.
	election election
	own      condition

	last      uint64          // The end of the log, counting proposals that are not yet drained.
	announce  uint64          // The last entry whose commit followers should hear of at once.
	committed []*raftpb.Entry // The entries after applied that Raft has handed over.
	applied   EntryID
	conf      EntryID // The last applied transaction, which votes carry as a hint.
	floor     uint64  // How far the log may be truncated.

	peers    []peer
	probes   uint64 // How many it has sent.
	handOver handOver
	sleep    sleep
	out      *Message // Reused for each message that it sends. Nil until the next.
}

// NewDriver returns a driver, which must be drained. It takes part in its group until
// Stop. If Raft refuses the log, the driver has halted, but Env.Halted is not called.
func NewDriver(c DriverConfig) *Driver {
	d := &Driver{env: c.Env, id: c.Applied.State.Desc.RangeID, retention: cmp.Or(c.Retention, DefaultRetention()), adopted: c.Adopted}
	d.manualElections = c.manualElections
	d.tasks = newTasks(d, c)
	if len(c.Applied.State.Desc.Replicas) > 0 {
		d.replica = replica.New(d.tasks, c.Self.ReplicaID, c.Applied.State)
		d.replica.OnAbandoned(d.tasks.startCleanUp)
	}
	if err := d.start(c.Self, c.Log, c.Applied); err != nil {
		d.Stop(d.halted(err), nil)
	}
	return d
}

// start builds the Raft group from a log and what has been applied of it.
func (d *Driver) start(self rangedesc.Replica, log Log, applied Checkpoint) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = raftPanic(p)
		}
	}()
	d.incarnation = incarnation{log: log, self: self, hard: log.Hard(), last: log.Last(), applied: applied.Last, conf: applied.Conf}
	d.hard.Commit = max(d.hard.Commit, d.applied.Index)
	d.setState(applied.State)
	d.node = d.newNode(d.storage(), d.applied.Index)
	if d.replica == nil {
		return nil
	}
	d.replica.SetLeader(d.hard.Term, 0)
	d.replica.Restored(d.applied.Index, d.applied.Term, d.state)
	// A lone voter has nobody to wait for.
	d.campaign = d.state.Desc.HasQuorum(func(r rangedesc.Replica) bool { return r.ReplicaID == self.ReplicaID })
	return nil
}

// newNode panics if Raft refuses the storage, as Raft does. It returns no errors.
func (d *Driver) newNode(storage raft.Storage, applied uint64) *raft.RawNode {
	node, _ := raft.NewRawNode(&raft.Config{
		ID:                        uint64(d.self.ReplicaID),
		ElectionTick:              electionTicks,
		HeartbeatTick:             2,
		Storage:                   storage,
		Applied:                   applied,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             1 << 20,
		MaxCommittedSizePerReady:  16 << 20,
		MaxInflightMsgs:           256,
		MaxInflightBytes:          32 << 20,
		CheckQuorum:               true,
		PreVote:                   true,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		Logger:                    quiet{},
	})
	return node
}

// Replica returns the replica, on which package learner makes changes. It is nil if
// the replica is uninitialised.
func (d *Driver) Replica() *replica.Replica { return d.replica }

// Self returns the replica's own address.
func (d *Driver) Self() rangedesc.Replica { return d.self }

// State returns the state after the last applied transaction. It is read-only.
func (d *Driver) State() *replica.State { return &d.state }

// Hard returns the term, the vote and the commit index, as of the last Drain.
func (d *Driver) Hard() HardState { return d.hard }

func (d *Driver) isLeader() bool { return d.leader == d.self.ReplicaID }

// Leading reports whether this replica leads and has applied an entry of its own
// term. Until then it may lack writes that were acknowledged, and Raft would
// silently drop a conf change.
func (d *Driver) Leading() bool {
	return d.stopped == nil && d.isLeader() && d.applied.Term == d.hard.Term
}

// Leader returns the leader's address, or false if no other replica is known to lead.
func (d *Driver) Leader() (rangedesc.Replica, bool) {
	if p := d.peer(d.leader); p != nil {
		return p.Replica, true
	}
	return rangedesc.Replica{}, false
}

// Campaign starts an election with the next Drain.
func (d *Driver) Campaign() {
	d.Wake()
	d.campaign = true
}

// Stopped returns why the driver has stopped or halted, or nil.
func (d *Driver) Stopped() error { return d.stopped }

// Stop takes the replica out of its group, and ends all that waits on it. If it was
// removed, proof is the descriptor that shows so. Otherwise proof is nil.
func (d *Driver) Stop(why error, proof *rangedesc.Descriptor) {
	d.stopped = why
	d.committed = nil
	if d.replica != nil {
		d.replica.Stop(why, proof)
	}
	d.tasks.stop(why)
}

// Halt stops a replica that cannot apply an entry as its peers will, or whose
// storage has failed it. A leader first tells its followers what is committed.
func (d *Driver) Halt(cause error) {
	if d.stopped != nil {
		return
	}
	defer d.haltOnPanic()
	for i := range d.peers {
		d.tellCommit(&d.peers[i])
	}
	d.halt(cause)
}

func (d *Driver) halt(cause error) {
	if d.stopped == nil {
		d.Stop(d.halted(cause), nil)
		d.env.Halted(d.stopped)
	}
}

func (d *Driver) halted(cause error) error { return haltError(d.id, d.self.StoreID, cause) }

func haltError(id rangedesc.RangeID, store rangedesc.StoreID, cause error) error {
	return errs.Mark(errors.Wrapf(cause, "%v halted on %v", id, store), replica.ErrHalt)
}

// haltOnPanic is deferred by each method that calls Raft. Raft panics when its
// storage fails or an invariant breaks, and that must halt this replica alone.
func (d *Driver) haltOnPanic() {
	if p := recover(); p != nil {
		d.halt(raftPanic(p))
	}
}

func raftPanic(p any) error { return errors.AssertionFailedf("raft: %v", p) }
