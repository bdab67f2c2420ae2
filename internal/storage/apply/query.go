package apply

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

// View is a span's data at one moment, and the base.Reader of one query. It is
// an open iterator, since a Pebble snapshot would lose data to an excise.
type View struct {
	reach
	iter *disk.PooledIter // Nil if the span is one key, and a recent write has it.
	key  []byte

	// With no iter, what that key holds.
	value  []byte
	exists bool
}

// NewView takes a view of span. The caller must Close it. If the span is one key, the view
// has the writes that r has yet to flush. r may be nil, and in use by another goroutine.
func NewView(d *disk.Disk, r *Range, span rangedesc.Span) (*View, error) {
	v := &View{span: span}
	known := false
	// The disk comes second, since a flush that ends in between moves the key there.
	if r != nil && IsOneKey(span) {
		var short [64]byte
		v.value, v.exists, known = r.recent.lookUp(keys.AppendData(short[:0], span.Start))
	}
	var err error
	if !known {
		v.iter, err = d.AcquireIter()
	}
	return v, err
}

// IsOneKey reports whether span holds only its start.
func IsOneKey(span rangedesc.Span) bool {
	n := len(span.Start)
	return len(span.End) == n+1 && span.End[n] == 0 && bytes.HasPrefix(span.End, span.Start)
}

// Close releases the view.
func (v *View) Close() {
	if v.iter != nil {
		v.iter.Release()
	}
	v.failed = errReturned
}

// Query runs a query on the view. A panic in it is that query's error.
func (v *View) Query(m base.StateMachine, query []byte) (value []byte, err error) {
	defer func() {
		if p := recover(); p != nil {
			value, err = nil, base.NewMachineError(base.CopyError(fmt.Errorf("panic in Query: %v", p)))
		}
		if v.failed != nil {
			value, err = nil, &StorageError{v.failed}
		}
	}()
	// The machine gets copies, since the span may share its bounds with a descriptor.
	// The same block has room for the key of a lookup.
	start, end := v.span.Start, v.span.End
	block := make([]byte, 0, 2*len(start)+len(end)+len(query)+1)
	v.span = rangedesc.Span{Start: cut(&block, start), End: cut(&block, end)}
	query = cut(&block, query)
	v.key = block[len(block):]
	result := v.outcome(m.Query(v, query))
	return result.Value, result.Err
}

// Get implements base.Reader.
func (v *View) Get(key []byte) ([]byte, bool, error) {
	if err := v.checkKey(key); err != nil {
		return nil, false, err
	}
	if v.iter == nil {
		return slices.Clone(v.value), v.exists, nil
	}
	v.key = keys.AppendData(slices.Grow(v.key[:0], len(key)+1), key)
	if !v.iter.SeekPrefixGE(v.key) {
		return nil, false, v.latch(v.iter.Error())
	}
	value, err := v.iter.ValueAndErr()
	return slices.Clone(value), err == nil, v.latch(err)
}

// Scan implements base.Reader.
func (v *View) Scan(span rangedesc.Span, visit func(key, value []byte) bool) error {
	return v.scan(disk.Walk, span, copying(visit))
}

// ScanReverse implements base.Reader.
func (v *View) ScanReverse(span rangedesc.Span, visit func(key, value []byte) bool) error {
	return v.scan(disk.WalkReverse, span, copying(visit))
}

// Walk is Scan for a caller that keeps nothing of what it visits. Any error of the disk is a StorageError.
func (v *View) Walk(span rangedesc.Span, visit func(key, value []byte) bool) error {
	err := v.scan(disk.Walk, span, func(key, value []byte) bool { return visit(keys.User(key), value) })
	if v.failed != nil {
		return &StorageError{v.failed}
	}
	return err
}

// scan visits Pebble's own keys and values.
func (v *View) scan(walk disk.Walker, span rangedesc.Span, visit func(key, value []byte) bool) (err error) {
	if proceed, err := v.checkSpan(span); !proceed {
		return err
	}
	if v.iter == nil {
		if v.exists {
			visit(keys.AppendData(nil, span.Start), v.value)
		}
		return nil
	}
	iter, err := v.iter.Clone(pebble.CloneOptions{}) // So that visit may read too.
	if err != nil {
		return v.latch(err)
	}
	defer func() { err = v.latch(errors.Join(err, iter.Close())) }()
	return walk(iter, keys.DataIn(span), visit)
}
