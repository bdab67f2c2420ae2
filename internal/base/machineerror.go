package base

import (
	"encoding/binary"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
)

const (
	maxErrorBytes = 4 << 10 // Of the text that is kept.
	maxWrapped    = 1024    // Of the errors that one may wrap and still match.
)

// MachineError is an error that the state machine returned. The facade gives it to
// callers as a rangekit.MachineError.
type MachineError struct {
	Message string
	copy    *ErrorCopy
}

// NewMachineError returns c as the machine's own error.
func NewMachineError(c *ErrorCopy) *MachineError { return &MachineError{Message: c.Text, copy: c} }

func (e *MachineError) Error() string { return e.Message }

// Unwrap returns what matches the errors that the machine wrapped.
func (e *MachineError) Unwrap() error {
	if e.copy == nil {
		return nil
	}
	return e.copy
}

// ErrorCopy is what is left of a machine's error once it has been stored or sent.
//
// Another process has other pointers, so an error is known there by a fingerprint:
// a hash of its type, its whole text and the fingerprints of what it wraps. Stacks
// are no part of it, so it is the same on every replica.
type ErrorCopy struct {
	Text string
	// Wraps has the fingerprints of the error and of all that it wraps. It is empty
	// only if the error came by way of protocol 1.
	Wraps []uint64
}

// CopyError returns the copy of a machine's error.
func CopyError(err error) *ErrorCopy {
	text := err.Error()
	f := fingerprinter{left: maxWrapped}
	f.add(err)
	slices.Sort(f.all)
	return &ErrorCopy{Text: text[:min(len(text), maxErrorBytes)], Wraps: slices.Compact(f.all)}
}

func (c *ErrorCopy) Error() string { return c.Text }

// FormatError implements errors.Formatter: see errs.PrintVerbatim.
func (c *ErrorCopy) FormatError(p errors.Printer) error { return errs.PrintVerbatim(p, c) }

// Is matches what the error was or wrapped. It never matches an error of this
// library, which would tell the caller something false about its request.
func (c *ErrorCopy) Is(target error) bool {
	if slices.Contains(Classes(), target) {
		return false
	}
	if len(c.Wraps) == 0 { // Protocol 1 sends only the text, and has its clients go by that.
		return strings.Contains(": "+c.Text+": ", ": "+target.Error()+": ")
	}
	f := fingerprinter{left: maxWrapped}
	return slices.Contains(c.Wraps, f.add(target))
}

// fingerprinter walks a tree of errors.
type fingerprinter struct {
	left int // How many more it may visit, so that a cycle ends.
	all  []uint64
}

// add returns err's fingerprint, and keeps it and those of all that err wraps.
func (f *fingerprinter) add(err error) uint64 {
	f.left--
	hash := fnv.New64a()
	if !slices.Contains(Classes(), err) { // They must not pass for a host's error with the same text.
		hash.Write([]byte(string(errors.GetTypeKey(err)) + "\x00" + err.Error()))
		for _, cause := range causes(err) {
			if cause != nil && f.left > 0 {
				hash.Write(binary.BigEndian.AppendUint64(nil, f.add(cause)))
			}
		}
	}
	f.all = append(f.all, hash.Sum64())
	return hash.Sum64()
}

func causes(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	return []error{errors.UnwrapOnce(err)}
}
