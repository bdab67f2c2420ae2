package snap

import (
	"bytes"
	"encoding/binary"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Decoder reads the chunks of one snapshot, and trusts nothing in them.
type Decoder struct {
	bounds    [2]keys.Bounds
	want, got wire.Stats
	last      []byte
}

// NewDecoder returns a decoder for a snapshot of span that claims these stats.
func NewDecoder(span rangedesc.Span, stats wire.Stats) *Decoder {
	return &Decoder{bounds: keys.In(span), want: stats}
}

var errTorn = errors.New("malformed snapshot: a chunk ends in the middle of a pair")

// Chunk passes each pair of the next chunk to put.
func (d *Decoder) Chunk(chunk []byte, put func(key, value []byte) error) error {
	last := d.last
	for len(chunk) > 0 {
		var lengths [2]uint64
		for i := range lengths {
			var n int
			lengths[i], n = binary.Uvarint(chunk)
			if n <= 0 || lengths[i] > uint64(len(chunk)) {
				return errTorn
			}
			chunk = chunk[n:]
		}
		end := lengths[0] + lengths[1]
		if end > uint64(len(chunk)) {
			return errTorn
		}
		key, value := chunk[:lengths[0]], chunk[lengths[0]:end]
		if bytes.Compare(key, last) <= 0 || !d.inBounds(key) {
			return errs.Errorf("malformed snapshot: key %s is out of order or outside the range", rangedesc.FormatKey(key))
		}
		if keys.Kind(key[0]) == keys.Receipts && new(wire.Receipt).Unmarshal(value) != nil {
			return errs.Errorf("malformed snapshot: the receipt %s does not decode", rangedesc.FormatKey(key))
		}
		d.got = d.got.Add(apply.Count(key, len(value)))
		if d.got.Total() > d.want.Most() {
			return d.End()
		}
		if err := put(key, value); err != nil {
			return err
		}
		last, chunk = key, chunk[end:]
	}
	d.last = append(d.last[:0], last...)
	return nil
}

// Check is Chunk for a caller that keeps the chunk itself.
func (d *Decoder) Check(chunk []byte) error {
	return d.Chunk(chunk, func(_, _ []byte) error { return nil })
}

func (d *Decoder) inBounds(key []byte) bool {
	if keys.Kind(key[0]) == keys.Data {
		return d.bounds[1].Contains(key)
	}
	return d.bounds[0].Contains(key)
}

// Counted returns the exact stats of the chunks so far.
func (d *Decoder) Counted() wire.Stats { return d.got }

// End checks that the chunks added up to what was claimed.
func (d *Decoder) End() error {
	if !d.want.Admits(d.got) {
		return errs.Errorf("malformed snapshot: it carries %+v, but claims %+v", d.got, d.want)
	}
	return nil
}
