package storagenode

import (
	"encoding/binary"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/rangedesc"
)

// Each key in Pebble is a table's byte, a range ID, and whatever the table adds.
const (
	logRecords  = 'L'
	dataRecords = 'R'
	entries     = 'e' // Adds an index.
	values      = 'v' // Adds the user's key.

	prefixBytes = 1 + 8
)

func prefix(table byte, id rangedesc.RangeID) []byte {
	return binary.BigEndian.AppendUint64([]byte{table}, uint64(id))
}

func rangeOf(key []byte) rangedesc.RangeID {
	return rangedesc.RangeID(binary.BigEndian.Uint64(key[1:]))
}

func entryKey(id rangedesc.RangeID, index uint64) []byte {
	return binary.BigEndian.AppendUint64(prefix(entries, id), index)
}

func valueKey(id rangedesc.RangeID, key []byte) []byte { return append(prefix(values, id), key...) }

// within bounds an iterator to one range's part of a table.
func within(table byte, id rangedesc.RangeID) *pebble.IterOptions {
	return &pebble.IterOptions{LowerBound: prefix(table, id), UpperBound: prefix(table, id+1)}
}

// PutCommand returns the command that sets a key. A snapshot is a series of these.
func PutCommand(key, value []byte) []byte { return appendField(appendField(nil, key), value) }

func appendField(to, field []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

var errMalformed = errors.New("malformed command")

// cutPut returns the key and the value of the first command in data, and what follows it.
func cutPut(data []byte) (key, value, rest []byte, err error) {
	key, rest, err = cutField(data)
	if err == nil {
		value, rest, err = cutField(rest)
	}
	return key, value, rest, err
}

func cutField(data []byte) (field, rest []byte, err error) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, errMalformed
	}
	return data[n:][:size], data[n:][size:], nil
}
