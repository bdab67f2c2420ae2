package rangekit

import (
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
)

// Events are a node's callbacks to its host. Any may be nil. They are called
// concurrently, on the goroutine that does the work, so they must be quick and
// must not call the node.
type Events struct {
	// Step is called as each step of an operation on one of the node's ranges ends.
	Step func(StepEvent)
	// Operation is called as such an operation ends.
	Operation func(OperationEvent)
	// Snapshot is called as a snapshot that the node sent or received ends.
	Snapshot func(SnapshotEvent)
	// Halt is called when a replica halts, or a whole store does.
	Halt func(HaltEvent)
}

// StepEvent is one step of an operation.
type StepEvent struct {
	Range    rangedesc.RangeID
	Step     string
	Duration time.Duration
}

// OperationEvent is an operation that has ended, on a range that the node led.
type OperationEvent struct {
	Kind          string // change, relocate, transfer, split, merge or clean-up.
	Reason        string // Who wanted it: a caller, a scatter, a repair, and so on.
	Before, After rangedesc.Descriptor
	Duration      time.Duration
	RolledBack    bool // It added learners and then failed.
	Err           error
}

// SnapshotEvent is a snapshot that has ended, as the sender or the recipient saw it.
type SnapshotEvent struct {
	Range    rangedesc.RangeID
	From, To rangedesc.StoreID
	Sent     bool // This node is the sender.
	Bytes    int64
	Duration time.Duration
	Err      error
}

// HaltEvent is a replica or a store that has stopped until its node restarts, or a store
// that did not open. A replica that its own disk has halted is replaced by repair.
type HaltEvent struct {
	Store rangedesc.StoreID
	Range rangedesc.RangeID // Zero if the whole store has stopped, or did not open.
	Err   error
}

// internal returns the callbacks in the form that the node takes. One that is nil
// stays nil.
func (e Events) internal() base.Events {
	var events base.Events
	if e.Step != nil {
		events.Step = func(event base.StepEvent) { e.Step(StepEvent(event)) }
	}
	if e.Operation != nil {
		events.Operation = func(event base.OperationEvent) {
			event.Err = publicError(event.Err)
			e.Operation(OperationEvent(event))
		}
	}
	if e.Snapshot != nil {
		events.Snapshot = func(event base.SnapshotEvent) {
			event.Err = publicError(event.Err)
			e.Snapshot(SnapshotEvent(event))
		}
	}
	if e.Halt != nil {
		events.Halt = func(event base.HaltEvent) {
			event.Err = publicError(event.Err)
			e.Halt(HaltEvent(event))
		}
	}
	return events
}
