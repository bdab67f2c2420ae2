package raftgroup

import (
	"bytes"
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// MaxCommandBytes is the size of the largest command that a [Host] takes.
const MaxCommandBytes = 16 << 20

// ErrInvalidCommand says that a command is empty, or larger than [MaxCommandBytes].
var ErrInvalidCommand = errors.New("invalid command")

// Propose replicates a command in a range that this store leads, and returns the result
// that Storage.Apply gave it here. It does not keep command.
//
// After replica.ErrAmbiguous the command may have been applied, or may yet be, once. After
// any other error it never will be. For replica.ErrNotLeader, see [LeaderHint].
func (h *Host) Propose(ctx context.Context, id rangedesc.RangeID, command []byte) ([]byte, error) {
	if len(command) == 0 || len(command) > MaxCommandBytes {
		return nil, errors.Newf("%w: it has %d bytes, and must have from 1 to %d", ErrInvalidCommand, len(command), MaxCommandBytes)
	}
	w, err := h.possibleLeader(id)
	if err != nil {
		return nil, err
	}
	command = bytes.Clone(command)
	return w.request(ctx, len(command), func(c *call) {
		w.requests.held = append(w.requests.held, proposal{call: c, command: command})
	})
}

// Read is a linearizable read of a range that this store leads. It waits until the
// storage has every command that was acknowledged before the call, and then runs read on
// the caller's goroutine, concurrently with later commands.
//
// What read saw counts only if Read returns nil: if the replica stops meanwhile, its data
// may have been deleted, and Read fails with replica.ErrNotLeader.
func (h *Host) Read(ctx context.Context, id rangedesc.RangeID, read func() error) error {
	if read == nil {
		return errors.New("a read needs a function to run")
	}
	r, err := h.Replica(id)
	if err != nil {
		return err
	}
	w, err := h.possibleLeader(id)
	if err != nil {
		return err
	}
	_, err = w.request(ctx, 0, func(c *call) { w.requests.unprobed = append(w.requests.unprobed, c) })
	if err != nil {
		return err
	}
	err = read()
	if s := r.Status(); s.Stopped != nil {
		return s.NotLeader()
	}
	return err
}

// possibleLeader returns a range's worker, unless it is plain that it does not lead. That
// spares the caller a wait behind the worker's storage.
func (h *Host) possibleLeader(id rangedesc.RangeID) (*worker, error) {
	r, err := h.Replica(id)
	if err != nil {
		return nil, err
	}
	if s := r.Status(); s.Leader != 0 && s.Leader != s.ID {
		return nil, s.NotLeader()
	}
	return h.worker(id)
}

// LeaderHint returns the store that leads, as far as the replica knew that failed with
// replica.ErrNotLeader. It returns false if err names none.
func LeaderHint(err error) (rangedesc.StoreID, bool) {
	notLeader, is := errs.As[*base.NotLeaderError](err)
	if !is {
		return 0, false
	}
	return notLeader.Leader, notLeader.Leader != 0
}
