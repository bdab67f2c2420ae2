// Package records reads and writes what a store keeps about its replicas and itself,
// other than their logs and data. docs/format.md describes the records.
package records

import (
	"time"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Replica is a replica as the disk has it. If it is uninitialised, all of State but the
// range's ID is zero.
type Replica struct {
	State   replica.State
	Applied wire.Applied
	Log     *raftlog.Log
}

// Checkpoint returns how far the replica has applied its log.
func (r Replica) Checkpoint() raftgroup.Checkpoint {
	return raftgroup.Checkpoint{State: r.State, Last: r.Applied.Last, Conf: r.Applied.Conf}
}

// Bootstrap writes a new cluster's first store, with its one range, durably.
func Bootstrap(d *disk.Disk, cluster string) error {
	ident := wire.Ident{Cluster: cluster, Node: 1, Store: 1}
	record := wire.Record{Version: 1, Protocol: wire.NewestProtocol, Stores: []wire.Member{{Store: ident.Store, Node: ident.Node}}}
	state := replica.State{Desc: rangedesc.Descriptor{
		RangeID: 1, Replicas: []rangedesc.Replica{{NodeID: ident.Node, StoreID: ident.Store, ReplicaID: 1}}, NextReplicaID: 2,
	}}
	b := d.Batch()
	b.PutRecord(keys.Ident.Key(), &ident)
	b.PutRecord(keys.Directory.Key(), &wire.Directory{Record: record})
	b.PutRecord(keys.Record.Of(1), &record)
	birth := wire.HistoryRecord{Time: time.Now().UnixNano(), Kind: "init", Reason: "init"}
	Create(d, b, state, wire.Stats{}, raftgroup.HardState{Replica: 1}, birth)
	return d.Write(b, true)
}

// Create adds a new range to b. Its replica keeps the term and vote in hard if
// they are ahead of a new range's.
func Create(d *disk.Disk, b disk.Batch, state replica.State, stats wire.Stats, hard raftgroup.HardState, birth wire.HistoryRecord) Replica {
	origin := raftlog.Origin()
	hard.Commit = origin.Index
	if hard.Term < origin.Term {
		hard.Term, hard.Vote = origin.Term, 0
	}
	r := Replica{State: state, Applied: wire.Applied{Last: origin, Stats: stats}, Log: raftlog.New(d, state.Desc.RangeID, hard, origin)}
	r.Log.SaveStart(b)
	PutState(b, state, &r.Applied, &birth)
	return r
}

// PutState adds a range's state to b, with the history record that led to it if
// there is one. It counts that record in applied.
func PutState(b disk.Batch, state replica.State, applied *wire.Applied, record *wire.HistoryRecord) {
	id := state.Desc.RangeID
	if record != nil {
		record.Seq, record.After = applied.History, state.Desc
		applied.History++
		b.PutRecord(keys.HistoryRecord(id, record.Seq), record)
	}
	b.PutRecord(keys.State.Of(id), &state)
	b.PutRecord(keys.Applied.Of(id), applied)
}

// Erase adds to b a tombstone for a replica, and the deletion of all but its data.
func Erase(b disk.Batch, r Replica, tombstone rangedesc.ReplicaID) {
	id := r.State.Desc.RangeID
	PutTombstone(b, id, tombstone)
	for _, kind := range [...]keys.Kind{keys.State, keys.Applied, keys.Record, keys.Truncated} {
		b.Drop(kind.Of(id))
	}
	for slot := range min(r.Applied.History, keys.HistorySlots) {
		b.Drop(keys.History.At(id, slot))
	}
	r.Log.Erase(b)
}

// PutTombstone adds to b the least replica ID of a range that the store may still hold.
// It drops the term and vote of the replicas before that.
func PutTombstone(b disk.Batch, id rangedesc.RangeID, tombstone rangedesc.ReplicaID) {
	b.PutNumber(keys.Tombstone.Of(id), uint64(tombstone))
	b.Drop(keys.HardState.Of(id))
}
