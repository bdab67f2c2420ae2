package base

import (
	"time"

	"github.com/rangekit/rangekit/rangedesc"
)

// StateMachine is rangekit.StateMachine for the layers below the facade, which
// adapts the one to the other. The contracts of all three interfaces are there.
type StateMachine interface {
	Apply(rw ReadWriter, cmd []byte) ([]byte, error)
	Query(r Reader, query []byte) ([]byte, error)
}

// Reader has the methods of rangekit.Reader.
type Reader interface {
	Span() rangedesc.Span
	Get(key []byte) (value []byte, found bool, err error)
	Scan(span rangedesc.Span, visit func(key, value []byte) bool) error
	ScanReverse(span rangedesc.Span, visit func(key, value []byte) bool) error
}

// ReadWriter has the methods of rangekit.ReadWriter.
type ReadWriter interface {
	Reader
	Set(key, value []byte) error
	Delete(key []byte) error
	DeleteSpan(span rangedesc.Span) error
	Time() time.Time
}
