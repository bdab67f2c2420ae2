package kv

import (
	"encoding/binary"
	"math"

	"github.com/cockroachdb/errors"
)

// A payload is a header and a body. The key is the start of the request's span.
//
//	magic (4 bytes) | kind (1) | length of the body (4) | body
//
// Commands stay in Raft logs, so neither the header nor a kind's body ever
// changes: a new form is a new kind. The magic and the length tell a command of a
// later version, which must halt an older replica, from bytes that were never a
// whole command, which every version refuses alike. No UTF-8 text and no protobuf
// message starts with either magic.
const (
	commandMagic = "\xffkvC"
	queryMagic   = "\xffkvQ"
	magicBytes   = len(commandMagic)
	lengthBytes  = 4
	headerBytes  = magicBytes + 1 + lengthBytes
)

// The kinds, and their bodies. Numbers are big-endian.
const (
	kindPut    = 'p' // The value.
	kindDelete = 'd' // Nothing.
	kindSwap   = 'c' // Two fields, old and new. The result is empty unless it swapped.
	kindGet    = 'g' // Nothing. See encodeFound for the result.
	kindScan   = 's' // The most pairs, or zero, in limitBytes. See scan for the result.

	// These came with protocol 2.
	kindBatch       = 'b' // The count of conditions in lengthBytes, and then two fields for each condition and each change. The result is as of a swap.
	kindDeleteSpan  = 'x' // Nothing.
	kindGetMany     = 'm' // A field for each key. The result has a field for each of the first values.
	kindScanReverse = 'r' // As kindScan.
	kindCount       = 'n' // Nothing. The result is a count in limitBytes, and then the key to go on from, if there is one.

	limitBytes = 8
)

// ErrMalformed is the machine's error for a request that [Client] did not make.
// Such a request changes nothing.
var ErrMalformed = errors.New("malformed kv request")

func appendHeader(buf []byte, magic string, kind byte, body int) []byte {
	return binary.BigEndian.AppendUint32(append(append(buf, magic...), kind), uint32(body))
}

// payload returns a header and its body.
func payload(magic string, kind byte, body []byte) []byte {
	return append(appendHeader(make([]byte, 0, headerBytes+len(body)), magic, kind, len(body)), body...)
}

func cutHeader(payload []byte, magic string) (kind byte, body []byte, ok bool) {
	if len(payload) < headerBytes || string(payload[:magicBytes]) != magic {
		return 0, nil, false
	}
	body = payload[headerBytes:]
	return payload[magicBytes], body, binary.BigEndian.Uint32(payload[magicBytes+1:]) == uint32(len(body))
}

// A field is a length and that many bytes, or this length alone for nil.
const nilField = math.MaxUint32

func appendField(buf, field []byte) []byte {
	if field == nil {
		return binary.BigEndian.AppendUint32(buf, nilField)
	}
	return append(binary.BigEndian.AppendUint32(buf, uint32(len(field))), field...)
}

func cutField(buf []byte) (field, rest []byte, ok bool) {
	if len(buf) < lengthBytes {
		return nil, nil, false
	}
	switch n, rest := binary.BigEndian.Uint32(buf), buf[lengthBytes:]; {
	case n == nilField:
		return nil, rest, true
	case uint64(n) > uint64(len(rest)):
		return nil, nil, false
	default:
		return rest[:n:n], rest[n:], true
	}
}

func cutTwoFields(buf []byte) (first, second, rest []byte, ok bool) {
	if first, rest, ok = cutField(buf); ok {
		second, rest, ok = cutField(rest)
	}
	return first, second, rest, ok
}

// escape is rare as the first byte of a value.
const escape = 0xf7

// encodeFound gives the result of a get for a key that is there. An empty result
// means absent. So that it need not be copied, a value is its own result, unless it
// is empty or starts with escape, and then escape goes before it.
func encodeFound(value []byte) []byte {
	if len(value) > 0 && value[0] != escape {
		return value
	}
	return append([]byte{escape}, value...)
}

func decodeFound(out []byte) (value []byte, found bool) {
	switch {
	case len(out) == 0:
		return nil, false
	case out[0] == escape:
		return out[1:], true
	default:
		return out, true
	}
}
