package raftgroup

import (
	"context"
	"io"

	"github.com/rangekit/rangekit/rangedesc"
)

// Storage is a store's disk, as a [Host] uses it. Each range has a log and its data,
// and each of those has a record: bytes that only the Host understands. The log and
// the data may be on different devices, since no write spans both.
//
// Calls for one range come one at a time, and calls for different ranges come
// concurrently. A slow call delays only its own range, except that a Restore counts against
// HostConfig.MaxSnapshots. An error halts that replica until the Host is next opened, unless
// the method says otherwise.
//
// Neither side changes a slice that it has passed to the other, so either may keep it.
type Storage interface {
	// Load returns the records of every range that has either. It is called before any
	// other method, and an error fails Open.
	Load() (map[rangedesc.RangeID]Records, error)

	// WriteLog makes all of w atomically, and returns once that is durable.
	WriteLog(w LogWrite) error
	// Entry returns what WriteLog last wrote at an index.
	Entry(id rangedesc.RangeID, index uint64) ([]byte, error)

	// Apply runs b's commands in order, and writes their effects atomically with b's
	// record. It returns a result for each command, or nil for no results. Every replica
	// must reach the same effects, so a command that is refused has a result, not an error.
	Apply(b Batch) (results [][]byte, err error)
	// Size returns roughly how many bytes a snapshot of the range would have, which sets
	// its deadline. It is called up to once a tick, and should be cheap.
	Size(desc rangedesc.Descriptor) int64
	// Snapshot returns the range's data as it is now, in a form that Restore reads. It
	// should return at once. The stream is read concurrently with later calls, and must
	// not show their writes. An error fails only that snapshot.
	//
	// ctx ends when the stream is no longer wanted, and a Read that is blocked must then
	// return: Host.Close waits for it. The stream is closed once, and never during a Read.
	Snapshot(ctx context.Context, desc rangedesc.Descriptor) (io.ReadCloser, error)
	// Restore replaces all of the range's data, and its record, atomically, and returns once
	// that is durable. If reading data fails, it must change nothing and return an error,
	// which then fails only that snapshot.
	Restore(desc rangedesc.Descriptor, record []byte, data io.Reader) error
	// Delete removes the range's data, and its record atomically or last, and returns
	// once that is durable. The log's record stays, as the replica's tombstone. There
	// may be no data, and of desc only the range's ID and span are sure to be up to date.
	Delete(desc rangedesc.Descriptor) error
}

// Records are the last records that were written for a range. Each is empty if there is none.
type Records struct {
	Log  []byte // From WriteLog.
	Data []byte // From Apply or Restore.
}

// LogWrite is one atomic write to a range's log.
type LogWrite struct {
	Range  rangedesc.RangeID
	Record []byte // Replaces the log's record.
	// Entries go at the indexes from First on, in place of any that are there.
	First   uint64
	Entries [][]byte
	// Drop lists, in order, the indexes that the log no longer has. None is among those
	// of Entries. To keep one wastes space, and does no other harm.
	Drop []uint64
}

// Batch is one atomic write to a range's data.
type Batch struct {
	Desc     rangedesc.Descriptor
	Record   []byte   // Replaces the data's record.
	Commands [][]byte // There may be none.
	// Sync says that this batch and the range's earlier ones must be durable when Apply
	// returns. Otherwise a crash may lose its latest batches, which are then applied again.
	Sync bool
}
