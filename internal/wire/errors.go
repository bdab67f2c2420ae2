package wire

import (
	"errors"

	"github.com/rangekit/rangekit/internal/base"
)

// EncodeError returns what is needed to rebuild err elsewhere, or nil for nil.
func EncodeError(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Message: err.Error()}
	for i, class := range base.Classes() {
		if errors.Is(err, class) {
			e.Classes |= 1 << i
		}
	}
	_, e.Machine = errors.AsType[*base.MachineError](err)
	if changed, ok := errors.AsType[*base.DescriptorChangedError](err); ok {
		e.Expected, e.Actual = &changed.Expected, &changed.Actual
	}
	if redirect, ok := errors.AsType[*base.NotLeaderError](err); ok {
		e.Hint, e.Leader = &redirect.Desc, redirect.Leader
	}
	if culprit, ok := errors.AsType[*base.StoreError](err); ok {
		e.Culprit = culprit.Store
	}
	return e
}

// Err rebuilds the error, so that errors.Is and errors.As match as they did
// where it was made. It returns nil for nil.
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	r := &rebuilt{message: e.Message}
	for i, class := range base.Classes() {
		if e.Classes&(1<<i) != 0 {
			r.causes = append(r.causes, class)
		}
	}
	if e.Machine {
		r.causes = append(r.causes, &base.MachineError{Message: e.Message})
	}
	if e.Expected != nil && e.Actual != nil {
		r.causes = append(r.causes, &base.DescriptorChangedError{Expected: *e.Expected, Actual: *e.Actual})
	}
	if e.Hint != nil {
		r.causes = append(r.causes, &base.NotLeaderError{Desc: *e.Hint, Leader: e.Leader})
	}
	if e.Culprit != 0 {
		r.causes = append(r.causes, &base.StoreError{Store: e.Culprit, Err: errors.New(e.Message)})
	}
	return r
}

type rebuilt struct {
	message string
	causes  []error
}

func (e *rebuilt) Error() string   { return e.message }
func (e *rebuilt) Unwrap() []error { return e.causes }
