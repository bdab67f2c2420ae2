package raftgroup

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// apply applies the next transaction, or the commands before it.
func (w *worker) apply() {
	if w.driver.TxnIsNext() {
		w.applyTxn()
	} else {
		w.applyCommands()
	}
	if w.running() {
		w.log.evict(w.driver.Applied().Last.Index)
	}
}

func (w *worker) applyCommands() {
	entries := w.driver.Commands()
	var commands [][]byte
	var places []EntryID
	for _, e := range entries {
		if len(e.GetData()) > 0 {
			commands = append(commands, e.GetData())
			places = append(places, IDOf(e))
		}
	}
	after := w.driver.Applied()
	after.Last = IDOf(entries[len(entries)-1])
	results, err := w.host.config.Storage.Apply(Batch{Desc: after.State.Desc, Record: record.Encode(w.dataRecord(after)), Commands: commands})
	if results == nil {
		results = make([][]byte, len(commands))
	}
	if err == nil && len(results) != len(commands) {
		err = errors.Newf("the storage gave %d results for %d commands", len(results), len(commands))
	}
	if err != nil {
		w.driver.Halt(errors.Wrap(err, "applying commands"))
		return
	}
	w.driver.AppliedCommands(len(entries))
	for i, at := range places {
		w.requests.applied(at, results[i])
	}
	w.requests.passed(after.Last)
}

func (w *worker) applyTxn() {
	t := w.driver.NextTxn()
	switch {
	case t == nil: // The replica has halted.
		return
	case t.Rejected == nil && t.Txn.Kind != replica.Reconfigure:
		w.driver.Halt(errors.Newf("entry %d is part of a split or a merge, which needs a Driver", t.After.Last.Index))
		return
	case t.Removed:
		w.remove(&t.After.State.Desc)
		return
	}
	w.syncData(t.After)
	if !w.running() {
		return
	}
	if applied := w.host.config.Hooks.Applied; applied != nil {
		applied(t)
	}
	w.driver.AppliedTxn(t)
	w.requests.passed(t.After.Last)
}

// syncData makes the data durable as of a checkpoint that no unapplied command
// precedes, or else halts the replica.
func (w *worker) syncData(at Checkpoint) {
	if err := syncRecord(w.host.config.Storage, w.dataRecord(at)); err != nil {
		w.driver.Halt(err)
		return
	}
	w.synced = at.Last.Index
}

// syncRecord gives a range's data a new record, and makes both durable.
func syncRecord(storage Storage, data *record.Data) error {
	_, err := storage.Apply(Batch{Desc: data.State.Desc, Record: record.Encode(data), Sync: true})
	return errors.Wrap(err, "syncing the data")
}
