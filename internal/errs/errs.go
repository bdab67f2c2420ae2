// Package errs is the project's model of errors, and the little that it adds to
// github.com/cockroachdb/errors.
//
// An error has a text, for people, and classes, for code. A class is a sentinel
// that errors.Is finds. Code never reads the text.
//
//   - errors.Wrap, and %w in errors.Newf, keep the classes of a cause.
//   - errors.Handled, and %v in errors.Newf, quote a cause and hide its classes.
//     That is for a cause whose classes would mislead the caller.
//   - Errorf stands in for errors.Newf and errors.Wrapf where the text quotes a key.
//   - Mark adds a class.
//   - errors.AssertionFailedf reports a broken invariant, with its stack.
//   - errors.WithHint adds the advice that the command prints.
package errs

import (
	stderrors "errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/errors"
)

// Errorf is fmt.Errorf with a stack. It keeps the runes ‹ and ›, which a key may
// have. errors.Newf and errors.Wrapf take them for marks of redaction, and print "?".
func Errorf(format string, args ...any) error {
	return errors.WithStackDepth(fmt.Errorf(format, args...), 1)
}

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
