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
	if err := w.recoverFrom(records); err != nil {
		w.giveUp(err)
	}
}

// recoverFrom finishes what a crash interrupted, and starts the replica if there is one.
// It refuses a log and data that do not fit: such a replica may have forgotten a vote or
// an entry that it acknowledged.
func (w *worker) recoverFrom(records Records) error {
	if len(records.Log) == 0 && len(records.Data) == 0 {
		return nil
	}
	if len(records.Log) == 0 {
		return errors.New("the storage has its data, and has lost its log")
	}
	if err := w.log.load(records.Log); err != nil {
		return err
	}
	data, err := w.decodeData(records.Data)
	if err != nil {
		return err
	}
	switch initialised := len(records.Data) > 0; {
	case w.log.record.Removed && initialised:
		return w.deleteData(data.State.Desc)
	case w.log.record.Removed:
		return nil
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

// decodeData returns the zero record for an empty one.
func (w *worker) decodeData(encoded []byte) (data record.Data, err error) {
	if len(encoded) == 0 {
		return data, nil
	}
	if err := record.Decode(encoded, &data); err != nil {
		return data, errors.Wrap(err, "decoding the data's record")
	}
	desc := data.State.Desc
	if _, member := desc.ByID(w.log.record.Self.ReplicaID); !member || desc.RangeID != w.id {
		return data, errs.Errorf("its data's record is another replica's: %v", desc)
	}
	return data, desc.Validate()
}

// giveUp halts a worker that has no driver. What its storage holds is unknown, so it
// starts no replica until the Host is next opened.
func (w *worker) giveUp(cause error) {
	hostEnv{w}.Halted(haltError(w.id, w.host.config.Store, cause))
}
