package raftgroup

import (
	"context"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Env is the program that schedules a [Driver].
type Env interface {
	// These two are called on the driver's goroutine, and must not block.

	// Send queues m, which is valid only during the call. It may be lost.
	Send(m *Message)
	// Halted says that the replica cannot go on without parting from its peers. It
	// has stopped, and its data must be kept. err is of class replica.ErrHalt.
	Halted(err error)

	// The rest are called on any goroutine.

	// Post runs work on the driver's goroutine, and then has the driver drained. It
	// does not wait. It may drop work once the driver has stopped.
	Post(work func())
	// Go runs task on a goroutine, which ends soon after the driver stops. It may
	// drop task once the driver is about to.
	Go(task func())
	// Store says what is known of a store, or false if it does not exist.
	Store(id rangedesc.StoreID) (Store, bool)
	// SendSnapshot calls t.Begin, and sends the replica as it is from then on. It
	// returns the index that the recipient has durably reached. An error of class
	// replica.ErrBusy means that the recipient may take the snapshot in a moment.
	SendSnapshot(ctx context.Context, t *Transfer) (index uint64, err error)
}

// Store is what a driver needs to know of a store.
type Store struct {
	replica.Store
	// Incarnation changes each time that the store's node starts. An Env that gives
	// one lets idle groups sleep, and must then call Driver.PeerChanged.
	Incarnation uint64
}

// Log is one replica's log and hard state, as a [Driver] uses it. Its methods are
// called on the driver's goroutine. They answer at once as if each write were made.
type Log interface {
	// Hard returns the hard state as it was last saved.
	Hard() HardState
	// Truncated returns the index of the last entry that was dropped, and Last that
	// of the last entry. They are equal if the log is empty.
	Truncated() uint64
	Last() uint64
	// Term returns the term of an entry from Truncated to Last.
	Term(index uint64) uint64
	// BytesAfter returns roughly the size of the entries after index.
	BytesAfter(index uint64) int64
	// Entries returns the first of the entries in [lo, hi): about maxBytes of them, and
	// at least one. A log that will not wait for its disk may return none. It must then
	// load them and call Driver.Loaded. An error halts the replica.
	Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error)

	// Save writes the hard state, and entries in place of any from their first index on.
	Save(hard HardState, entries []*raftpb.Entry)
	// AfterSync calls done once all that the replica has written is durable: at once, or
	// later on the driver's goroutine. Calls end in order.
	AfterSync(done func())
	// Truncate drops the entries up to index.
	Truncate(index uint64)
}
