package rangekit

import (
	"github.com/rangekit/rangekit/internal/base"
)

// The errors that callers act on. They match under errors.Is, locally and across
// the wire. A call that ran out of time also matches the context's error.
var (
	// ErrAmbiguous says that a write or a change may have taken effect, or may yet.
	// After any other error of this library, a write has not.
	ErrAmbiguous = base.ErrAmbiguous
	// ErrUnavailable says that the range could not serve in time.
	ErrUnavailable = base.ErrUnavailable
	// ErrDescriptorChanged says that the range is not as the caller expected. See
	// [DescriptorChangedError].
	ErrDescriptorChanged = base.ErrDescriptorChanged
	// ErrUnsafeChange says that a change would lose the live quorum, or needs a
	// store that is not live.
	ErrUnsafeChange = base.ErrUnsafeChange
	// ErrInvalidChange says that a change or a policy breaks a rule.
	ErrInvalidChange = base.ErrInvalidChange
	// ErrSnapshotFailed says that a new replica could not be filled.
	ErrSnapshotFailed = base.ErrSnapshotFailed
	// ErrBusy says that an operation's deadline passed while another had the range,
	// or that other changes of the policy kept getting in first.
	ErrBusy = base.ErrBusy
	// ErrUnsplittable says that a range holds at most one record.
	ErrUnsplittable = base.ErrUnsplittable
	// ErrInconsistent says that a check found replicas that differ.
	ErrInconsistent = base.ErrInconsistent
	// ErrUnplaceable says that replicas have nowhere to go that the policy allows.
	ErrUnplaceable = base.ErrUnplaceable
	// ErrSpansRanges says that a request's span crosses a range boundary.
	ErrSpansRanges = base.ErrSpansRanges
	// ErrOutOfSpan says that the state machine used a key outside the request's span.
	ErrOutOfSpan = base.ErrOutOfSpan
	// ErrInvalidRequest says that a request is malformed, as one with no span is.
	ErrInvalidRequest = base.ErrInvalidRequest
	// ErrTooLarge says that something is past its limit.
	ErrTooLarge = base.ErrTooLarge
	// ErrRefused says that a peer is of another cluster, or failed a check of identity.
	ErrRefused = base.ErrRefused
	// ErrIDReused says that a write had the ID and the first key of an earlier one,
	// but another payload or span. It was not applied.
	ErrIDReused = base.ErrIDReused
	// ErrWrongMachine says that a node's state machine is not its cluster's. See
	// Options.MachineName.
	ErrWrongMachine = base.ErrWrongMachine
	// ErrStaleStore says that a store is an old copy of itself, or a second process
	// on a copy of a node that is running.
	ErrStaleStore = base.ErrStaleStore
	// ErrNoCluster says that Open found neither a store to start nor a cluster to join.
	ErrNoCluster = base.ErrNoCluster
	// ErrClosed says that the client or its node has been closed.
	ErrClosed = base.ErrClosed
	// ErrHalt is for Apply to return when it meets a command that it cannot apply
	// as other replicas will, as an old binary may. That replica then halts.
	ErrHalt = base.ErrHalt
)

// DescriptorChangedError is [ErrDescriptorChanged] with its Expected and Actual
// descriptors. Get it with errors.As.
type DescriptorChangedError = base.DescriptorChangedError

// OptionError is an Option that Open or Dial cannot work with, and its Problem.
type OptionError = base.OptionError

// MachineError is an error that the state machine returned, with the first 4 KiB
// of its text as Message. Under errors.Is it matches the errors that it was or
// wrapped, from any client, but none of this library's. Across processes, two errors
// are the same if they have the same type and the same whole text.
type MachineError = base.MachineError
