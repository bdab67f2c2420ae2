package raftgroup

import (
	"math"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// Adoption is one member of a group on plain etcd Raft, whose Raft node has stopped for good.
type Adoption struct {
	Roster Roster
	// Log has the member's entries and hard state, as it last saved them.
	Log raft.Storage
	// Applied is the index up to which the Storage's data has the log applied. It must be
	// at least one.
	Applied uint64
}

// Adopt copies members' logs and votes into a store's storage, which already has their
// data, so that [Open] runs them as replicas. No Host may be open on the storage, nor open
// on it before Adopt has succeeded: a replica that does not know its vote could cast another.
//
// It passes over a range that has been adopted, so it is safe to call again after a crash.
func Adopt(store rangedesc.StoreID, storage Storage, members ...Adoption) error {
	if storage == nil {
		return errors.New("adopting needs a Storage")
	}
	stored, err := storage.Load()
	if err != nil {
		return errors.Wrapf(err, "loading %v", store)
	}
	if err := checkOwner(stored, store); err != nil {
		return err
	}
	for _, a := range members {
		if err := a.adopt(store, storage, stored[a.Roster.Range]); err != nil {
			return errors.Wrapf(err, "adopting %v on %v", a.Roster.Range, store)
		}
	}
	return nil
}

// adopt writes the data's record last, since that is what says that it has finished.
func (a Adoption) adopt(store rangedesc.StoreID, storage Storage, has Records) error {
	var earlier record.Log
	if err := record.Decode(has.Log, &earlier); err != nil {
		return errors.Wrap(err, "decoding the log's record")
	}
	desc, err := a.Roster.Descriptor()
	if err != nil {
		return err
	}
	self, member := desc.OnStore(store)
	switch {
	case !member || a.Log == nil:
		return errors.New("it needs a Log, and a Roster that lists the store")
	case len(has.Data) > 0 || earlier.Removed || earlier.Self.ReplicaID > self.ReplicaID:
		return nil
	case len(has.Log) > 0 && earlier.Last == 0:
		return errors.New("a Host has already run it without its log and its vote: replace this replica")
	}
	log := &hostLog{storage: storage, id: desc.RangeID}
	if err := a.copyLog(log, self); err != nil {
		return err
	}
	if a.Applied < log.Truncated() || a.Applied > log.Last() {
		return errors.Newf("Applied is %d, and must be from %d to %d", a.Applied, log.Truncated(), log.Last())
	}
	if err := log.flush(); err != nil {
		return err
	}
	return syncRecord(storage, &record.Data{
		State:   replica.State{Desc: desc},
		Last:    record.EntryID{Index: a.Applied, Term: log.Term(a.Applied)},
		Adopted: a.Roster.LastConfChange,
	})
}

// copyLog fills log, in memory. It leaves out entry one, since a Driver never appends
// from the very start of a log: a replica that has nothing gets a snapshot.
func (a Adoption) copyLog(log *hostLog, self rangedesc.Replica) error {
	hard, _, hardErr := a.Log.InitialState()
	first, firstErr := a.Log.FirstIndex()
	last, lastErr := a.Log.LastIndex()
	start := max(first, 2) - 1
	term, termErr := a.Log.Term(start)
	if err := errors.Join(hardErr, firstErr, lastErr, termErr); err != nil {
		return errors.Wrap(err, "reading its log")
	}
	entries, err := a.entries(start+1, last+1)
	if err != nil {
		return err
	}
	log.replace(record.Log{Self: self, Truncated: record.EntryID{Index: start, Term: term}, Last: start})
	log.Save(HardState{Term: hard.GetTerm(), Vote: a.Roster.vote(hard.GetVote()), Commit: hard.GetCommit()}, entries)
	if hard.GetTerm() < log.Term(log.Last()) || hard.GetCommit() > log.Last() {
		return errors.New("its hard state does not fit its log")
	}
	return nil
}

// entries returns the member's entries in [lo, hi).
func (a Adoption) entries(lo, hi uint64) ([]*raftpb.Entry, error) {
	if lo >= hi {
		return nil, nil
	}
	entries, err := a.Log.Entries(lo, hi, math.MaxUint64)
	if err != nil {
		return nil, errors.Wrap(err, "reading its log")
	}
	if uint64(len(entries)) != hi-lo || entries[0].GetIndex() != lo {
		return nil, errors.Newf("its log did not give all of the entries from %d to %d", lo, hi-1)
	}
	for _, e := range entries {
		if isTxn(e) && e.GetIndex() > a.Roster.LastConfChange {
			return nil, errors.Newf("%w: entry %d comes after LastConfChange", replica.ErrNotTxn, e.GetIndex())
		}
	}
	return entries, nil
}
