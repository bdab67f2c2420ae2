package kv

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// Machine is the state machine that [Client] speaks to. It stores each value as it
// is, under its own key.
type Machine struct{}

// Apply implements [rangekit.StateMachine]. It returns [rangekit.ErrHalt] for a
// whole command of a kind that only a later version knows, and [ErrMalformed] for
// anything else that it cannot read.
func (Machine) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	// A receipt stores the text of an error, which must therefore be the same in every
	// version. So errors are made with fmt: errors.Newf would turn ‹ and › into "?".
	kind, body, ok := cutHeader(cmd, commandMagic)
	if !ok {
		return nil, fmt.Errorf("%w: these %d bytes are not a whole command: write through kv.Client", ErrMalformed, len(cmd))
	}
	key, err := onlyKey(rw.Span())
	switch {
	case kind != kindPut && kind != kindDelete && kind != kindSwap: // A later kind may take any span.
		return nil, fmt.Errorf("%w: this version of kv knows no command of kind %#02x: upgrade this node", rangekit.ErrHalt, kind)
	case err != nil:
		return nil, err
	case kind == kindPut:
		return nil, rw.Set(key, body)
	case kind == kindDelete:
		return nil, rw.Delete(key)
	default:
		return swap(rw, key, body)
	}
}

func swap(rw rangekit.ReadWriter, key, body []byte) ([]byte, error) {
	old, next, rest, ok := cutTwoFields(body)
	if !ok || len(rest) > 0 {
		return nil, fmt.Errorf("%w: a swap needs two values", ErrMalformed)
	}
	value, found, err := rw.Get(key)
	switch {
	case err != nil || found != (old != nil) || !bytes.Equal(value, old):
		return nil, err
	case next == nil:
		return []byte{1}, rw.Delete(key)
	default:
		return []byte{1}, rw.Set(key, next)
	}
}

// Query implements [rangekit.StateMachine].
func (Machine) Query(r rangekit.Reader, query []byte) ([]byte, error) {
	switch kind, body, ok := cutHeader(query, queryMagic); {
	case ok && kind == kindGet:
		return get(r)
	case ok && kind == kindScan && len(body) == limitBytes:
		return scan(r, binary.BigEndian.Uint64(body))
	default:
		return nil, fmt.Errorf("%w: these %d bytes are no query that this version knows: read through kv.Client", ErrMalformed, len(query))
	}
}

func get(r rangekit.Reader) ([]byte, error) {
	key, err := onlyKey(r.Span())
	if err != nil {
		return nil, err
	}
	value, found, err := r.Get(key)
	if !found {
		return nil, err
	}
	return encodeFound(value), err
}

// onlyKey is the inverse of rangedesc.Point.
func onlyKey(s rangedesc.Span) ([]byte, error) {
	if rest, ok := bytes.CutPrefix(s.End, s.Start); !ok || string(rest) != "\x00" {
		return nil, fmt.Errorf("%w: %v is not the span of one key", ErrMalformed, s)
	}
	return s.Start, nil
}
