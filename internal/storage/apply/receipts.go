package apply

import (
	"bytes"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// MaxReceiptBytes is the most that one range keeps. Past it, writes with new
	// IDs are refused until some expire: to drop one early could repeat a write.
	MaxReceiptBytes = 1 << 30
	sweepPage       = 4096 // Receipts that one entry looks at.
)

// applyOnce runs a command unless its ID has a receipt. The receipt is looked
// up before the span is checked, as the range may have split inside the span.
func (a *Applier) applyOnce(w *writer, cmd *wire.Command) (Result, error) {
	key := keys.Receipt(cmd.Start, cmd.ID)
	value, found, err := a.overlay.get(key)
	var receipt wire.Receipt
	err = errs.Join(err, receipt.Unmarshal(value))
	switch {
	case err != nil:
		return Result{}, &StorageError{err}
	case found:
		return repeat(cmd, &receipt), base.CheckWhole(receipt.Size(), len(value))
	case a.Applied.Stats.ReceiptBytes >= MaxReceiptBytes:
		return Result{Err: errors.Newf("%w: %v has no room for more request IDs until some expire", base.ErrUnavailable, a.Desc.RangeID)}, nil
	}
	result, err := a.runMachine(w, cmd)
	if err != nil || errors.IsAny(result.Err, base.ErrSpansRanges, base.ErrFenced) {
		return result, err // The command did not run.
	}
	receipt = wire.Receipt{Time: a.entry.Time, Value: result.Value, Error: wire.EncodeError(result.Err), Digest: cmd.Digest}
	if len(cmd.Digest) == 0 && receipt.Error != nil {
		receipt.Error.Wraps = nil // Some replica may speak protocol 1, and must store the same.
	}
	value = wire.Encode(&receipt)
	a.overlay.add(set, key, value)
	a.Applied.Stats.ReceiptBytes += int64(len(key) + len(value))
	w.written += len(value)
	return result, nil
}

// repeat returns the result of a command whose ID has a receipt. Under protocol 1
// there are no digests to compare.
func repeat(cmd *wire.Command, receipt *wire.Receipt) Result {
	if len(cmd.Digest) > 0 && len(receipt.Digest) > 0 && !bytes.Equal(cmd.Digest, receipt.Digest) {
		return Result{Err: errs.Errorf("%w: a write to %s with the ID %s had another payload or span, and this one was not applied",
			base.ErrIDReused, rangedesc.FormatKey(cmd.Start), rangedesc.FormatKey(cmd.ID))}
	}
	return Result{receipt.Value, receipt.Error.Err()}
}

// SweepDue reports whether a leader should propose a sweep.
func SweepDue(a wire.Applied, now time.Time) bool {
	return a.Stats.ReceiptBytes > 0 && (len(a.Cursor) > 0 || now.Sub(time.Unix(0, a.Swept)) >= base.IDRetention/2)
}

// sweep drops a page of the receipts that have expired by the entry's time.
func (a *Applier) sweep() error {
	bounds := keys.ReceiptsIn(a.Desc.Span)
	if len(a.Applied.Cursor) > 0 {
		bounds.Start = a.Applied.Cursor
	}
	r, err := a.overlay.reader()
	if err != nil {
		return &StorageError{err}
	}
	a.Applied.Cursor = nil
	var seen, size int
	var damage error
	err = disk.Scan(r, bounds, func(key, value []byte) bool {
		if seen == sweepPage || size > runBytes {
			a.Applied.Cursor = slices.Clone(key)
			return false
		}
		seen++
		size += len(value)
		var receipt wire.Receipt
		damage = receipt.Unmarshal(value)
		if damage == nil && a.entry.Time-receipt.Time > int64(base.IDRetention) {
			a.overlay.add(del, key, nil)
			a.Applied.Stats.ReceiptBytes -= int64(len(key) + len(value))
		}
		return damage == nil
	})
	err = errs.Join(err, damage)
	if err != nil {
		return &StorageError{err}
	}
	if a.Applied.Cursor == nil {
		a.Applied.Swept = a.entry.Time
	}
	return nil
}
