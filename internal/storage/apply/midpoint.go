package apply

import (
	"bytes"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Midpoint returns the start of the record that cuts span most evenly. It goes by the data
// or by the receipts, whichever stats says is larger and can be cut. record gives the first
// key of a key's record. pace is that of a Pacer.
func Midpoint(
	d *disk.Disk, span rangedesc.Span, stats wire.Stats, record func(key []byte) ([]byte, error), pace func(bytes int) error,
) ([]byte, error) {
	byData := halving{span: span, bounds: keys.DataIn(span), size: stats.Bytes, user: keys.User, record: record, pace: pace}
	if stats.ReceiptBytes <= stats.Bytes {
		return byData.find(d)
	}
	byReceipts := halving{span: span, bounds: keys.ReceiptsIn(span), size: stats.ReceiptBytes, user: keys.ReceiptStart, record: record, pace: pace}
	key, err := byReceipts.find(d)
	if errors.Is(err, base.ErrUnsplittable) {
		return byData.find(d)
	}
	return key, err
}

// halving is the search for the middle of one kind of a span's keys.
type halving struct {
	span   rangedesc.Span
	bounds keys.Bounds
	size   int64
	user   func(stored []byte) []byte // Gives the user's key that a stored key belongs to.
	record func(key []byte) ([]byte, error)
	pace   func(bytes int) error
}

func (h halving) find(d *disk.Disk) ([]byte, error) {
	var current, best []byte
	var seen, bestAt int64
	var stop error
	first, pacer := true, Pacer{Pace: h.pace}
	err := disk.Scan(d.Reader(), h.bounds, func(key, value []byte) bool {
		var start []byte
		start, stop = h.record(h.user(key))
		if stop != nil {
			return false
		}
		if first || !bytes.Equal(start, current) {
			current = append(current[:0], start...)
			if !first && bytes.Compare(start, h.span.Start) > 0 {
				past := 2*seen >= h.size
				if best == nil || !past || 2*seen-h.size < h.size-2*bestAt {
					best, bestAt = append(best[:0], start...), seen
				}
				if past {
					return false
				}
			}
		}
		first = false
		seen += Count(key, len(value)).Total()
		stop = pacer.Read(len(key) + len(value))
		return stop == nil
	})
	if err != nil {
		return nil, &StorageError{err}
	}
	if stop == nil && best == nil {
		stop = errs.Errorf("%w: %v holds at most one record", base.ErrUnsplittable, h.span)
	}
	return slices.Clip(best), stop
}
