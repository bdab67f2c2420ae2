package base

import (
	"time"

	"github.com/rangekit/rangekit/rangedesc"
)

// Events is rangekit.Events for the layers below the facade, which adapts the one
// to the other. The callbacks and the events are documented there.
type Events struct {
	Step      func(StepEvent)
	Operation func(OperationEvent)
	Snapshot  func(SnapshotEvent)
	Halt      func(HaltEvent)
}

// StepEvent has the fields of rangekit.StepEvent.
type StepEvent struct {
	Range    rangedesc.RangeID
	Step     string
	Duration time.Duration
}

// OperationEvent has the fields of rangekit.OperationEvent.
type OperationEvent struct {
	Kind          string
	Reason        string
	Before, After rangedesc.Descriptor
	Duration      time.Duration
	RolledBack    bool
	Err           error
}

// SnapshotEvent has the fields of rangekit.SnapshotEvent.
type SnapshotEvent struct {
	Range    rangedesc.RangeID
	From, To rangedesc.StoreID
	Sent     bool
	Bytes    int64
	Duration time.Duration
	Err      error
}

// HaltEvent has the fields of rangekit.HaltEvent.
type HaltEvent struct {
	Store rangedesc.StoreID
	Range rangedesc.RangeID
	Err   error
}

// Emit calls a callback unless it is nil.
func Emit[Event any](callback func(Event), event Event) {
	if callback != nil {
		callback(event)
	}
}
