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
	switch kind {
	case kindPut, kindDelete, kindSwap:
		return applyToKey(rw, kind, body)
	case kindBatch:
		return applyBatch(rw, body)
	case kindDeleteSpan:
		return nil, rw.DeleteSpan(rw.Span())
	default:
		return nil, fmt.Errorf("%w: this version of kv knows no command of kind %#02x: upgrade this node", rangekit.ErrHalt, kind)
	}
}

func applyToKey(rw rangekit.ReadWriter, kind byte, body []byte) ([]byte, error) {
	switch key, err := onlyKey(rw.Span()); {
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
	if met, err := holds(rw, key, old); !met {
		return nil, err
	}
	return []byte{1}, store(rw, key, next)
}

// holds reports whether key has a value, or for nil, none.
func holds(r rangekit.Reader, key, want []byte) (bool, error) {
	value, found, err := r.Get(key)
	return err == nil && found == (want != nil) && bytes.Equal(value, want), err
}

// store gives key a value, or for nil, none.
func store(rw rangekit.ReadWriter, key, value []byte) error {
	if value == nil {
		return rw.Delete(key)
	}
	return rw.Set(key, value)
}

// Query implements [rangekit.StateMachine].
func (Machine) Query(r rangekit.Reader, query []byte) ([]byte, error) {
	switch kind, body, ok := cutHeader(query, queryMagic); {
	case ok && kind == kindGet:
		return get(r)
	case ok && kind == kindScan && len(body) == limitBytes:
		return scan(r.Scan, r.Span(), binary.BigEndian.Uint64(body))
	case ok && kind == kindScanReverse && len(body) == limitBytes:
		return scan(r.ScanReverse, r.Span(), binary.BigEndian.Uint64(body))
	case ok && kind == kindGetMany:
		return getMany(r, body)
	case ok && kind == kindCount:
		return count(r)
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
