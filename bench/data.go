package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
)

// keyBytes is the length of every key, which is a big-endian number.
const keyBytes = 8

func keyOf(i int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(i)) }

// shape describes a workload's data.
type shape struct {
	ranges, keys, valueBytes int
	// compressible values repeat their first quarter. Others are random throughout.
	compressible bool
	// contents, if set, are the values, whichever version. valueBytes is then their mean.
	contents [][]byte
}

// dataset knows what a cluster should hold. A value follows from its key and from
// how often that was written, so a lost or stale write shows. Only one goroutine at a
// time may use a key.
type dataset struct {
	shape
	versions []uint32 // Zero for a key that has not been written, or has been deleted.
}

func newDataset(s shape) *dataset { return &dataset{s, make([]uint32, s.keys)} }

// first returns the first key of a range. The ranges share the keys evenly.
func (d *dataset) first(r int) int { return r * d.keys / d.ranges }

func (d *dataset) starts() (starts [][]byte) {
	for r := range d.ranges {
		starts = append(starts, keyOf(d.first(r)))
	}
	return starts
}

// mebibytes is the size of the keys and values, once all are written.
func (d *dataset) mebibytes() float64 { return float64(d.keys*(keyBytes+d.valueBytes)) / mib }

// value returns what key i should hold now, in buf's memory if that is large enough.
func (d *dataset) value(buf []byte, i int) []byte { return d.valueAt(buf, i, d.versions[i]) }

// valueAt is value for any version. Any goroutine may call it.
func (d *dataset) valueAt(buf []byte, i int, version uint32) []byte {
	if d.contents != nil {
		return append(buf[:0], d.contents[i]...)
	}
	fresh := d.valueBytes
	if d.compressible {
		fresh /= 4
	}
	var random rand.PCG
	random.Seed(uint64(i), uint64(version))
	buf = slices.Grow(buf[:0], d.valueBytes+8)
	for len(buf) < fresh {
		buf = binary.LittleEndian.AppendUint64(buf, random.Uint64())
	}
	for buf = buf[:fresh]; len(buf) < d.valueBytes; {
		buf = append(buf, buf[:fresh]...)
	}
	return buf[:d.valueBytes]
}

// verify checks that scan gives the last value of each written key, and nothing else.
func (d *dataset) verify(scan func(visit func(key, value []byte) error) error) error {
	var want []byte
	next := 0
	advance := func() (more bool) {
		for next < d.keys && d.versions[next] == 0 {
			next++
		}
		return next < d.keys
	}
	err := scan(func(key, value []byte) error {
		if !advance() {
			return fmt.Errorf("found key %x after the last that was written", key)
		} else if !bytes.Equal(key, keyOf(next)) {
			return fmt.Errorf("found key %x in place of %x", key, keyOf(next))
		} else if want = d.value(want, next); !bytes.Equal(value, want) {
			return fmt.Errorf("key %x does not have its last value", key)
		}
		next++
		return nil
	})
	if err == nil && advance() {
		return fmt.Errorf("key %x is missing", keyOf(next))
	}
	return err
}
