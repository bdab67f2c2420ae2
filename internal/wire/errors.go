package wire

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/replica"
)

// Bits of Error.Classes. Protocol 1 has one class for every request that bounced.
// So it is sent along with the true one, and dropped by those who know that.
const (
	notLeader        = 1 << 15
	protocol2Bounces = 0b1111 << 21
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
	if e.Classes&protocol2Bounces != 0 {
		e.Classes |= notLeader
	}
	_, e.Machine = errs.As[*base.MachineError](err)
	if copied, ok := errs.As[*base.ErrorCopy](err); ok {
		e.Wraps = copied.Wraps
	}
	if changed, ok := errs.As[*replica.DescriptorChangedError](err); ok {
		e.Expected, e.Actual = &changed.Expected, &changed.Actual
	}
	if redirect, ok := errs.As[*base.NotLeaderError](err); ok {
		e.Hint, e.Leader = &redirect.Desc, redirect.Leader
	}
	if culprit, ok := errs.As[*learner.StoreError](err); ok {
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
	classes := e.Classes
	if classes&protocol2Bounces != 0 {
		classes &^= notLeader
	}
	for i, class := range base.Classes() {
		if classes&(1<<i) != 0 {
			r.causes = append(r.causes, class)
		}
	}
	if copied := (&base.ErrorCopy{Text: e.Message, Wraps: e.Wraps}); e.Machine {
		r.causes = append(r.causes, base.NewMachineError(copied))
	} else if len(e.Wraps) > 0 {
		r.causes = append(r.causes, copied)
	}
	if e.Expected != nil && e.Actual != nil {
		r.causes = append(r.causes, &replica.DescriptorChangedError{Expected: *e.Expected, Actual: *e.Actual})
	}
	if e.Hint != nil {
		r.causes = append(r.causes, &base.NotLeaderError{Desc: *e.Hint, Leader: e.Leader})
	}
	if e.Culprit != 0 {
		r.causes = append(r.causes, &learner.StoreError{Store: e.Culprit, Err: errs.Errorf("%s", e.Message)})
	}
	return r
}

type rebuilt struct {
	message string
	causes  []error
}

func (e *rebuilt) Error() string   { return e.message }
func (e *rebuilt) Unwrap() []error { return e.causes }

// FormatError implements errors.Formatter: see errs.PrintVerbatim.
func (e *rebuilt) FormatError(p errors.Printer) error { return errs.PrintVerbatim(p, e) }
