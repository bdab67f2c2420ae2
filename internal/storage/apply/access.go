package apply

import (
	"cmp"
	stderrors "errors"
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

// reach is what the state machine's reader and writer have in common: the span that
// one request may touch, and the errors that the machine was given while it ran.
//
// The machine may pass such an error on, and a receipt then stores its text. So the
// text must be the same in every version, and the error is made with package fmt,
// which adds no stack and leaves every character of a key as it is.
type reach struct {
	span    rangedesc.Span
	refused []error // The classes of the calls that broke a rule.
	// failed latches a storage error. It happened on this replica alone, so
	// whatever the machine made of it must not count.
	failed error
}

var errReturned = errors.New("the state machine used its reader after it returned")

func (r *reach) Span() rangedesc.Span { return r.span }

func (r *reach) refuse(class, err error) error {
	if err != nil && !errors.IsAny(class, r.refused...) {
		r.refused = append(r.refused, class)
	}
	return err
}

func (r *reach) latch(err error) error {
	if r.failed == nil {
		r.failed = err
	}
	return r.failed
}

func (r *reach) checkKey(key []byte) error {
	if !r.span.Contains(key) {
		return r.refuse(base.ErrOutOfSpan, fmt.Errorf("%w: %s is not in %v", base.ErrOutOfSpan, rangedesc.FormatKey(key), r.span))
	}
	return r.failed
}

// checkSpan reports whether there is anything in span to work on.
func (r *reach) checkSpan(span rangedesc.Span) (proceed bool, err error) {
	if !span.IsEmpty() && !r.span.Covers(span) {
		return false, r.refuse(base.ErrOutOfSpan, fmt.Errorf("%w: %v is not within %v", base.ErrOutOfSpan, span, r.span))
	}
	return !span.IsEmpty() && r.failed == nil, r.failed
}

// outcome turns what the machine returned into what its caller gets. An error
// is the machine's own, unless it passes on one that it was given.
func (r *reach) outcome(value []byte, err error) Result {
	if err == nil {
		if err := base.CheckSize("result", len(value), base.MaxPayloadBytes); err != nil {
			return Result{Err: err}
		}
		return Result{Value: value}
	}
	copied := base.CopyError(err)
	for _, class := range r.refused {
		if stderrors.Is(err, class) {
			return Result{Err: errs.Mark(copied, class)}
		}
	}
	return Result{Err: base.NewMachineError(copied)}
}

// copying returns a visitor of Pebble's pairs that gives visit copies of the user's
// keys and values. Pebble reuses its buffers and shares them with its cache, so a
// machine that kept or changed one would get other answers than its peers.
func copying(visit func(key, value []byte) bool) func(key, value []byte) bool {
	const mostBlockBytes = 32 << 10
	var block []byte // The copies are cut from it, so that many take one allocation.
	return func(key, value []byte) bool {
		key = keys.User(key)
		if size := len(key) + len(value); block == nil || size > cap(block)-len(block) {
			block = make([]byte, 0, max(size, min(4*cap(block), mostBlockBytes)))
		}
		return visit(cut(&block, key), cut(&block, value))
	}
}

// cut appends data to block, and returns the copy with no room to grow into.
func cut(block *[]byte, data []byte) []byte {
	from := len(*block)
	*block = append(*block, data...)
	return slices.Clip((*block)[from:])
}

// writer is the base.ReadWriter of one command.
type writer struct {
	reach
	overlay *overlay
	scratch *[]byte
	time    int64
	written int
}

func (w *writer) Time() time.Time { return time.Unix(0, w.time).UTC() }

// key returns the Pebble key of a user's key. The result is in the Applier's scratch
// buffer, and the next call overwrites it.
func (w *writer) key(key []byte) []byte {
	*w.scratch = keys.AppendData((*w.scratch)[:0], key)
	return *w.scratch
}

func (w *writer) Get(key []byte) ([]byte, bool, error) {
	if err := w.checkKey(key); err != nil {
		return nil, false, err
	}
	value, found, err := w.overlay.get(w.key(key))
	return value, found, w.latch(err)
}

func (w *writer) Scan(span rangedesc.Span, visit func(key, value []byte) bool) error {
	return w.scan(disk.Walk, span, visit)
}

func (w *writer) ScanReverse(span rangedesc.Span, visit func(key, value []byte) bool) error {
	return w.scan(disk.WalkReverse, span, visit)
}

func (w *writer) scan(walk disk.Walker, span rangedesc.Span, visit func(key, value []byte) bool) error {
	if proceed, err := w.checkSpan(span); !proceed {
		return err
	}
	r, err := w.overlay.reader()
	if err == nil {
		err = disk.ScanWith(walk, r, keys.DataIn(span), copying(visit))
	}
	return w.latch(err)
}

func (w *writer) Set(key, value []byte) error { return w.write(set, key, value) }

func (w *writer) Delete(key []byte) error { return w.write(del, key, nil) }

func (w *writer) write(kind writeKind, key, value []byte) error {
	if err := w.checkKey(key); err != nil {
		return err
	}
	const overhead = 16 // So that the count of empty writes is bounded too.
	total := w.written + len(key) + len(value) + overhead
	if err := cmp.Or(
		base.CheckSize("key", len(key), base.MaxKeyBytes),
		base.CheckSize("value", len(value), base.MaxPayloadBytes),
		base.CheckSize("sum of the command's writes", total, base.MaxWriteBytes),
	); err != nil {
		return w.refuse(base.ErrTooLarge, err)
	}
	w.written = total
	w.overlay.add(kind, w.key(key), value)
	return nil
}

func (w *writer) DeleteSpan(span rangedesc.Span) error {
	if proceed, err := w.checkSpan(span); !proceed {
		return err
	}
	return w.latch(w.overlay.deleteAll(keys.DataIn(span)))
}
