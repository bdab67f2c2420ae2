package rangekit

import "github.com/rangekit/rangekit/internal/base"

// StateMachine gives commands and queries their meaning:
//
//	Apply(rw ReadWriter, cmd []byte) ([]byte, error)
//	Query(r Reader, query []byte) ([]byte, error)
//
// Apply runs on every replica, and must be deterministic. Its error is the
// command's result, and discards the command's writes. If it panics or returns
// [ErrHalt], that replica halts until its node restarts. Query runs on the
// leader, on one consistent view of the range, and a panic in it is that read's
// error.
//
// Both run concurrently across ranges. Every buffer that they are given is a copy,
// which they may keep, change or return. After a restart, a replica may apply its latest
// commands again, on the state from before them.
type StateMachine = base.StateMachine

// Reader reads the keys of one request:
//
//	Span() rangedesc.Span
//	Get(key []byte) (value []byte, found bool, err error)
//	Scan(span rangedesc.Span, visit func(key, value []byte) bool) error
//
// Span is the keys within reach, and any other key gives [ErrOutOfSpan]. Scan
// goes in key order until visit returns false, and does not see what visit writes.
type Reader = base.Reader

// ReadWriter is a [Reader] that sees its own writes, which it makes with:
//
//	Set(key, value []byte) error
//	Delete(key []byte) error
//	DeleteSpan(span rangedesc.Span) error
//	Time() time.Time
//
// Set copies its arguments. Time is the leader's clock at proposal, the same on
// every replica. It can step back when the leader changes.
type ReadWriter = base.ReadWriter

// The limits. Anything larger is refused with [ErrTooLarge].
const (
	MaxKeyBytes     = base.MaxKeyBytes     // 8 KiB.
	MaxPayloadBytes = base.MaxPayloadBytes // 40 MiB, for a command, a query, a result or a value.
	MaxWriteBytes   = base.MaxWriteBytes   // 256 MiB, for all that one command writes.
	MaxIDBytes      = base.MaxIDBytes      // 256 bytes.
)

// IDRetention is how long the result of a write with an ID is kept, at least:
// ten minutes by the leaders' clocks.
const IDRetention = base.IDRetention

// Events are a node's callbacks to its host: Step, Operation, Snapshot and Halt,
// each taking the event of that name. Any may be nil. They are called
// concurrently, on the goroutine that does the work, so they must be quick and
// must not call the node.
type Events = base.Events

// StepEvent is the Range, Step and Duration of one step of an operation.
type StepEvent = base.StepEvent

// OperationEvent is an operation that has ended on a range that the node led: its
// Kind and Reason, the descriptors Before and After, its Duration, whether it
// RolledBack, and its Err.
type OperationEvent = base.OperationEvent

// SnapshotEvent is a snapshot that has ended: its Range, From and To, whether
// this node Sent it, its Bytes, Duration and Err.
type SnapshotEvent = base.SnapshotEvent

// HaltEvent is the Store, Range and Err of a replica that has halted. Range is
// zero if the whole store has.
type HaltEvent = base.HaltEvent
