package base

import (
	"time"

	"github.com/rangekit/rangekit/rangedesc"
)

// StateMachine gives commands and queries their meaning. Both methods run
// concurrently across ranges. Every buffer that they are given is a copy.
type StateMachine interface {
	// Apply runs on every replica, and must be deterministic. An error is the
	// command's result, and discards its writes.
	Apply(rw ReadWriter, cmd []byte) ([]byte, error)
	// Query runs on the leader, on one consistent view of the range.
	Query(r Reader, query []byte) ([]byte, error)
}

// Reader reads the keys of one request.
type Reader interface {
	// Span is the keys within reach. Any other key gives ErrOutOfSpan.
	Span() rangedesc.Span
	Get(key []byte) (value []byte, found bool, err error)
	// Scan visits the keys of span in order, until visit returns false. It does
	// not see what visit writes.
	Scan(span rangedesc.Span, visit func(key, value []byte) bool) error
}

// ReadWriter reads and writes the keys of one command. It sees its own writes.
type ReadWriter interface {
	Reader
	// Set copies key and value.
	Set(key, value []byte) error
	Delete(key []byte) error
	DeleteSpan(rangedesc.Span) error
	// Time is the leader's clock at proposal, the same on every replica.
	Time() time.Time
}
