package raftgroup

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// checkOwner refuses a storage that another store has written to. A record that cannot
// be decoded is left to halt its own replica.
func checkOwner(stored map[rangedesc.RangeID]Records, store rangedesc.StoreID) error {
	for _, records := range stored {
		var log record.Log
		err := record.Decode(records.Log, &log)
		if err == nil && len(records.Log) > 0 && log.Self.StoreID != store {
			return errs.Errorf("the storage belongs to %v, not to %v", log.Self.StoreID, store)
		}
	}
	return nil
}

// load starts from what the storage holds, before the worker's goroutine does.
func (w *worker) load(records Records) {
	err := w.recoverFrom(records)
	if err == nil {
		return
	}
	w.giveUp(err)
	if w.dataDesc == nil {
		return
	}
	// The log may have lost its record, or its latest ones. A proof must then show the
	// removal of the replica that the data is for, and the tombstone must cover that one.
	if self, _ := w.dataDesc.OnStore(w.host.config.Store); self.ReplicaID > w.log.record.Self.ReplicaID {
		w.log.record.Self = self
	}
}

// recoverFrom finishes what a crash interrupted, and starts the replica if there is one.
// It refuses a log and data that do not fit: such a replica may have forgotten a vote or
// an entry that it acknowledged.
func (w *worker) recoverFrom(records Records) error {
	if len(records.Log) == 0 && len(records.Data) == 0 {
		return nil
	}
	// Both are read even if one is damaged, since either says which replica this is.
	logErr := w.log.load(records.Log)
	data, dataErr := w.loadData(records.Data)
	if err := errs.Join(logErr, dataErr); err != nil {
		return err
	}
	_, member := data.State.Desc.ByID(w.log.record.Self.ReplicaID)
	switch initialised := len(records.Data) > 0; {
	case len(records.Log) == 0:
		return errors.New("the storage has its data, and has lost its log")
	case initialised && !member:
		return errs.Errorf("its data's record is another replica's: %v", data.State.Desc)
	case w.log.record.Removed:
		return w.deleteData()
	case !initialised && w.log.Last() > 0:
		return errors.New("it has a log and no data: the storage has lost it, or Adopt did not finish")
	case logHolds(w.log, EntryID(data.Last)):
	case data.Last == w.log.record.Restoring:
		w.log.restartAt(data.Last)
	default:
		return errs.Errorf("its data is at entry %d, which its log lacks: the storage has lost a durable write", data.Last.Index)
	}
	w.startDriver(data)
	// A process that died may have left the data written and not yet durable.
	w.synced = w.log.stored.Truncated.Index
	return nil
}

// loadData decodes the data's record, and sets dataDesc if that is sound. It returns the
// zero record for an empty one.
func (w *worker) loadData(encoded []byte) (data record.Data, err error) {
	if len(encoded) == 0 {
		return data, nil
	}
	if err := record.Decode(encoded, &data); err != nil {
		return data, errors.Wrap(err, "decoding the data's record")
	}
	desc := data.State.Desc
	if desc.RangeID != w.id {
		return data, errs.Errorf("its data's record is another range's: %v", desc)
	}
	if err := desc.Validate(); err != nil {
		return data, err
	}
	w.dataDesc = &desc
	return data, nil
}

// giveUp strands a worker that has no driver. What its storage holds is unknown, so it
// starts no replica until that has been deleted, or the Host is next opened.
func (w *worker) giveUp(cause error) {
	hostEnv{w}.Halted(haltError(w.id, w.host.config.Store, cause))
}
