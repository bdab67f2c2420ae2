// Package base holds what every layer shares: the state machine's interfaces,
// the errors and the limits.
package base

import (
	"context"
	"fmt"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
)

// The public error classes. The root package documents them.
var (
	ErrDescriptorChanged = errors.New("descriptor changed")
	ErrAmbiguous         = errors.New("outcome unknown")
	ErrUnavailable       = errors.New("unavailable")
	ErrUnsafeChange      = errors.New("unsafe change")
	ErrInvalidChange     = rangedesc.ErrInvalidChange
	ErrSnapshotFailed    = errors.New("snapshot failed")
	ErrSpansRanges       = errors.New("request spans ranges")
	ErrOutOfSpan         = errors.New("key is outside the request's span")
	ErrTooLarge          = errors.New("too large")
	ErrClosed            = errors.New("closed")
	ErrHalt              = errors.New("replica halted")
	ErrInvalidRequest    = errors.New("invalid request")
	ErrUnsplittable      = errors.New("range is unsplittable")
	ErrBusy              = errors.New("range is busy")
	ErrInconsistent      = errors.New("replicas are inconsistent")
	ErrUnplaceable       = errors.New("the stores cannot meet the policy")
	ErrRefused           = errors.New("peer refused")
	ErrIDReused          = errors.New("request ID was used for another request")
	ErrWrongMachine      = errors.New("wrong state machine")
	ErrStaleStore        = errors.New("stale store")
	ErrNoCluster         = errors.New("no directory holds a store yet")
	ErrFenced            = errors.New("fenced")
	ErrConflict          = errors.New("the key has another value")
	ErrBadArchive        = errors.New("bad archive")
	ErrCancelled         = errors.New("the operation was cancelled")
	ErrNoOperation       = errors.New("no operation is running")
)

// These say why a request did nothing where it was sent. It may be sent
// elsewhere, or again. See Bounced.
var (
	ErrNotLeader    = errors.New("not the leader")
	ErrOverloaded   = errors.New("overloaded")
	ErrUnreachable  = errors.New("unreachable")
	ErrStoreFailing = errors.New("store cannot serve") // Its disk has failed or stalled, or it has stopped.
	ErrNodeClosing  = errors.New("node is closing")
)

// Bounced reports whether err says that a request did nothing where it was sent,
// for a reason that another replica, or a later try, may not have.
func Bounced(err error) bool {
	return err != nil && errors.IsAny(err, ErrNotLeader, ErrOverloaded, ErrUnreachable, ErrStoreFailing, ErrNodeClosing)
}

// ErrPolicyChanged says that another edit of the policy got in first.
var ErrPolicyChanged = errors.New("the policy was changed meanwhile")

// ErrTwin is the reason for refusing a second process that claims a running node.
// It also marks any other dispute that only the operator can settle: a store that
// is disowned with it stops only until it is opened again.
var ErrTwin = errors.New("the node is already running")

// ErrExpired marks the refusal of a peer whose certificate has expired. It says nothing
// against this end, or against any other peer.
var ErrExpired = errors.New("its certificate has expired")

// ErrBarred is the reason for refusing a store that a recovery gave up.
var ErrBarred = errors.New("was given up for lost in a recovery")

// ErrRetired is the reason for refusing a node whose stores are all retired.
var ErrRetired = errors.New("it is retired: empty its directory to join as a new store")

// Classes returns the errors that keep their identity across the wire. A
// class's position is its code, so the list only grows at its end.
func Classes() []error {
	return []error{
		ErrDescriptorChanged, ErrAmbiguous, ErrUnavailable, ErrUnsafeChange, ErrInvalidChange,
		ErrSnapshotFailed, ErrSpansRanges, ErrOutOfSpan, ErrTooLarge, ErrClosed, ErrHalt,
		ErrInvalidRequest, ErrUnsplittable, ErrBusy, ErrRefused, ErrNotLeader,
		context.Canceled, context.DeadlineExceeded, ErrBarred, ErrInconsistent, ErrUnplaceable,
		// Protocol 2:
		ErrOverloaded, ErrUnreachable, ErrStoreFailing, ErrNodeClosing,
		ErrIDReused, ErrPolicyChanged, ErrWrongMachine, ErrStaleStore, ErrTwin, ErrFenced, ErrConflict, ErrCancelled,
		ErrNoOperation, ErrRetired,
	}
}

// OptionError is an option that Open or Dial cannot work with. The facade gives it
// to callers as a rangekit.OptionError.
type OptionError struct {
	Option  string // As it is written in Go, such as "Options.Join".
	Problem string // The rest of a sentence that starts with the option.
}

func (e *OptionError) Error() string { return e.Option + " " + e.Problem }

// NotLeaderError is ErrNotLeader with what the replica knows.
type NotLeaderError struct {
	Desc   rangedesc.Descriptor
	Leader rangedesc.StoreID // Zero if unknown.
}

func (e *NotLeaderError) Error() string {
	if e.Leader == 0 {
		return fmt.Sprintf("%v: %v has no known leader", ErrNotLeader, e.Desc.RangeID)
	}
	return fmt.Sprintf("%v: %v is led by %v", ErrNotLeader, e.Desc.RangeID, e.Leader)
}

func (e *NotLeaderError) Unwrap() error { return ErrNotLeader }

// UnknownStore is the error for a change that names a store which is not in the cluster.
func UnknownStore(id rangedesc.StoreID) error {
	return errors.Newf("%w: unknown store %v", ErrInvalidChange, id)
}
