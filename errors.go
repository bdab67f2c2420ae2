package rangekit

import (
	"fmt"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica"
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
	// ErrUnsafeChange says that a change would lose the quorum that is live or caught
	// up, or needs a store that is not live or a replica that is behind.
	ErrUnsafeChange = base.ErrUnsafeChange
	// ErrInvalidChange says that a change or a policy breaks a rule.
	ErrInvalidChange = base.ErrInvalidChange
	// ErrSnapshotFailed says that a new replica could not be filled.
	ErrSnapshotFailed = base.ErrSnapshotFailed
	// ErrBusy says that an operation's deadline passed while another had the range,
	// or that other changes of the policy kept getting in first.
	ErrBusy = base.ErrBusy
	// ErrCancelled says that Client.Cancel ended the operation, as its deadline would have.
	ErrCancelled = base.ErrCancelled
	// ErrNoOperation says that Client.Cancel found none on the range.
	ErrNoOperation = base.ErrNoOperation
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
	// ErrFenced says that a request's fence is not the present leadership of its range.
	// It was not applied.
	ErrFenced = base.ErrFenced
	// ErrConflict says that an import met a key that has another value, and left it so.
	ErrConflict = base.ErrConflict
	// ErrBadArchive says that an archive is cut short, damaged, newer than this version, or none at all.
	ErrBadArchive = base.ErrBadArchive
	// ErrWrongMachine says that the state machine of a node or of an archive is not the
	// cluster's. See Options.MachineName.
	ErrWrongMachine = base.ErrWrongMachine
	// ErrStaleStore says that a store is retired, or an old copy of itself, or a second
	// process on a copy of a node that is running.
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
// descriptors. Get it with errors.As. It is the type that the core returns, so one
// error matches under both names: see [replica.DescriptorChangedError].
type DescriptorChangedError = replica.DescriptorChangedError

// OptionError is an option that Open or Dial cannot work with.
type OptionError struct {
	Option  string // As it is written in Go, such as "Options.Join".
	Problem string // The rest of a sentence that starts with the option.
}

func (e *OptionError) Error() string { return (*base.OptionError)(e).Error() }

// MachineError is an error that the state machine returned. Under errors.Is it
// matches the errors that it was or wrapped, from any client, but none of this
// library's. Across processes, two errors are the same if they have the same type and
// the same whole text.
type MachineError struct {
	// Message is the first 4 KiB of the error's text.
	Message string

	cause error
}

func (e *MachineError) Error() string { return e.Message }

// Unwrap returns an error that matches those that the machine returned or wrapped.
func (e *MachineError) Unwrap() error { return e.cause }

// publicError returns err such that errors.As finds a MachineError or an OptionError
// in it. The layers below cannot import this package, so they make base's types of
// those names. Its text, and all else that it matches, stay as they are.
func publicError(err error) error {
	var internal, public error
	if e, ok := errs.As[*base.MachineError](err); ok {
		internal, public = e, &MachineError{Message: e.Message, cause: e.Unwrap()}
	} else if e, ok := errs.As[*base.OptionError](err); ok {
		internal, public = e, (*OptionError)(e)
	} else {
		return err
	}
	if err == internal { //nolint:errorlint // It asks whether anything wraps it.
		return public
	}
	return &withPublic{cause: err, public: public}
}

// withPublic is an error, with the public form of an error that it wraps.
type withPublic struct{ cause, public error }

func (e *withPublic) Error() string { return e.cause.Error() }

func (e *withPublic) Unwrap() error { return e.cause }

func (e *withPublic) As(target any) bool { return errors.As(e.public, target) }

// Format lets %+v reach the stacks of the cause.
func (e *withPublic) Format(s fmt.State, verb rune) { errors.FormatError(e, s, verb) }
