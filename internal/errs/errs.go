// Package errs is the project's model of errors, and the little that it adds to
// github.com/cockroachdb/errors.
//
// An error has a text, for people, and classes, for code. A class is a sentinel
// that errors.Is finds. Code never reads the text.
//
//   - errors.Wrap, and %w in errors.Newf, keep the classes of a cause.
//   - Handled, and %v in Errorf, quote a cause and hide its classes.
//     That is for a cause whose classes would mislead the caller.
//   - Mark adds a class.
//   - errors.AssertionFailedf reports a broken invariant, with its stack.
//   - errors.WithHint adds the advice that the command prints.
//
// The library takes the runes ‹ and › for marks of redaction, and prints "?" for them,
// but a user's key may have them. So Errorf and Wrapf stand in for errors.Newf and
// errors.Wrapf wherever an argument may hold a user's text: a key, a span, a
// descriptor, a name or another error. Join and Handled always stand in for the
// library's. errors.Wrap leaves the text of its cause alone, and needs no stand-in.
package errs

import (
	stderrors "errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/cockroachdb/errors"
)

// Errorf is fmt.Errorf with a stack. Unlike errors.Newf, it keeps ‹ and ›.
func Errorf(format string, args ...any) error {
	return errors.WithStackDepth(fmt.Errorf(format, args...), 1)
}

// Wrapf returns err with a stack and a prefix to its text, or nil for nil. Unlike
// errors.Wrapf, it keeps ‹ and › in the prefix.
func Wrapf(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return errors.WithStackDepth(fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err), 1)
}

// Join is the standard errors.Join with a stack. Unlike the library's, it keeps ‹ and ›.
func Join(causes ...error) error {
	all := stderrors.Join(causes...)
	if all == nil {
		return nil
	}
	return errors.WithStackDepth(&joined{all.(multiError)}, 1) //nolint:errorlint // Join documents this method.
}

type multiError interface {
	error
	Unwrap() []error
}

type joined struct{ multiError }

// FormatError implements errors.Formatter: see PrintVerbatim.
func (e *joined) FormatError(p errors.Printer) error { return PrintVerbatim(p, e) }

// PrintVerbatim is the FormatError method of an error that has no single cause, and may
// match a standard sentinel such as context.Canceled. Without that method, the library
// takes the error for the sentinel, and drops ‹ and › from its text when it is wrapped.
func PrintVerbatim(p errors.Printer, err error) (next error) {
	p.Print(err.Error())
	return nil
}

// Handled returns an error with the text of err and none of its classes, or nil for
// nil. %+v still prints err's stacks. Unlike errors.Handled, it keeps ‹ and ›.
func Handled(err error) error {
	if err == nil {
		return nil
	}
	return errors.WithSecondaryError(&handled{err.Error()}, err)
}

// handled has a type of its own, since the library's errors.Is goes by type and text.
type handled struct{ text string }

func (e *handled) Error() string { return e.text }

// Mark returns err with one more class and the same text, or nil for nil. It
// stands in for errors.Mark, whose classes the standard errors.Is does not see.
func Mark(err, class error) error {
	if err == nil {
		return nil
	}
	return &marked{cause: err, class: class}
}

// Classify is Mark with the name of the class put before the text.
func Classify(class, cause error) error {
	return Mark(errors.WrapWithDepth(1, cause, class.Error()), class)
}

type marked struct{ cause, class error }

func (e *marked) Error() string { return e.cause.Error() }

func (e *marked) Unwrap() error { return e.cause }

func (e *marked) Is(target error) bool { return stderrors.Is(e.class, target) }

// Format lets %+v reach the stacks of the cause.
func (e *marked) Format(s fmt.State, verb rune) { errors.FormatError(e, s, verb) }

// As returns the first error of type E that err is or wraps.
func As[E error](err error) (E, bool) { return stderrors.AsType[E](err) }

// Attr is err in a log. Handlers would print every stack, and only that of a
// broken invariant is worth reading.
func Attr(err error) slog.Attr {
	if errors.HasAssertionFailure(err) {
		return slog.String("err", fmt.Sprintf("%+v", err))
	}
	return slog.String("err", fmt.Sprint(err))
}

// ListFirst joins the first few of texts and counts the rest, so that a message stays short.
func ListFirst(texts []string, separator string) string {
	const shown = 10
	text := strings.Join(texts[:min(len(texts), shown)], separator)
	if len(texts) > shown {
		text += fmt.Sprintf("%sand %d more", separator, len(texts)-shown)
	}
	return text
}
