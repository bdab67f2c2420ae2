package rangekit

import (
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
)

// StateMachine gives commands and queries their meaning.
//
// Both methods run concurrently across ranges. Every buffer that they are given is a
// copy, which they may keep, change or return.
//
// Neither is ever interrupted. A call that takes over 3 s shows in RangeStatus.Stuck,
// and if it is of Apply, the replica passes its leadership on.
type StateMachine interface {
	// Apply runs a command on every replica, and must be deterministic. Its error is
	// the command's result, and discards the command's writes. If it panics or returns
	// ErrHalt, that replica halts until its node restarts. After a restart, a replica
	// may apply its latest commands again, on the state from before them.
	Apply(rw ReadWriter, cmd []byte) ([]byte, error)
	// Query runs on the leader, or where Request.Mode says, on one consistent view of the
	// range. A panic in it is that read's error.
	Query(r Reader, query []byte) ([]byte, error)
}

// Reader reads the keys of one request. It works only until the call of Apply or
// Query that was given it returns.
type Reader interface {
	// Span returns the keys within reach. Any other key gives ErrOutOfSpan.
	Span() rangedesc.Span
	// Get returns the value of key, and whether it has one.
	Get(key []byte) (value []byte, found bool, err error)
	// Scan visits the keys of span in order, until visit returns false. It does not
	// see what visit writes.
	Scan(span rangedesc.Span, visit func(key, value []byte) bool) error
	// ScanReverse is Scan from the last key to the first.
	ScanReverse(span rangedesc.Span, visit func(key, value []byte) bool) error
}

// ReadWriter reads and writes the keys of one command. It sees its own writes.
type ReadWriter interface {
	Reader
	// Set gives key a value. It copies both.
	Set(key, value []byte) error
	// Delete removes key, if it is there.
	Delete(key []byte) error
	// DeleteSpan removes every key in span.
	DeleteSpan(span rangedesc.Span) error
	// Time returns the leader's clock at proposal, which is the same on every replica.
	// It can step back when the leader changes.
	Time() time.Time
}

// machineAdapter is a host's machine as the stores call it. The two sets of
// interfaces have the same methods, so arguments pass through with no allocation.
type machineAdapter struct{ machine StateMachine }

// adaptMachine keeps nil as nil, so that the node can refuse it.
func adaptMachine(machine StateMachine) base.StateMachine {
	if machine == nil {
		return nil
	}
	return machineAdapter{machine}
}

func (a machineAdapter) Apply(rw base.ReadWriter, cmd []byte) ([]byte, error) {
	return a.machine.Apply(rw, cmd)
}

func (a machineAdapter) Query(r base.Reader, query []byte) ([]byte, error) {
	return a.machine.Query(r, query)
}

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
