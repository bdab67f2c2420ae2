package errs

import (
	"context"
	stderrors "errors"
	"strings"
	"testing"

	"github.com/cockroachdb/errors"
)

func TestBothPackagesSeeTheSameClasses(t *testing.T) {
	class := errors.New("outcome unknown")
	timedOut := errors.Wrap(context.DeadlineExceeded, "waiting")
	for _, c := range []struct {
		err               error
		text              string
		hasClass, hasTime bool
	}{
		{Mark(timedOut, class), "waiting: context deadline exceeded", true, true},
		{Classify(class, timedOut), "outcome unknown: waiting: context deadline exceeded", true, true},
		{Mark(Handled(timedOut), class), "waiting: context deadline exceeded", true, false},
		{errors.Newf("%w: %v", class, timedOut), "outcome unknown: waiting: context deadline exceeded", true, false},
		{errors.Wrap(Handled(Mark(timedOut, class)), "a"), "a: waiting: context deadline exceeded", false, false},
		{errors.Wrap(Mark(timedOut, class), "a"), "a: waiting: context deadline exceeded", true, true},
	} {
		for _, is := range []func(err, target error) bool{errors.Is, stderrors.Is} {
			if c.err.Error() != c.text || is(c.err, class) != c.hasClass || is(c.err, context.DeadlineExceeded) != c.hasTime {
				t.Errorf("got %q, of the class: %v, timed out: %v; want %+v", c.err, is(c.err, class), is(c.err, context.DeadlineExceeded), c)
			}
		}
	}
}

func TestOnlyABrokenInvariantLogsItsStack(t *testing.T) {
	if got := Attr(errors.Wrap(errors.New("full"), "writing")).Value.String(); got != "writing: full" {
		t.Errorf("got %q", got)
	}
	broken := Mark(errors.AssertionFailedf("impossible"), context.Canceled)
	if got := Attr(broken).Value.String(); !strings.Contains(got, "errs_test.go") {
		t.Errorf("got %q, with no stack", got)
	}
}

func TestTextKeepsTheMarksOfRedaction(t *testing.T) {
	class := errors.New("busy")
	cause := Errorf("%w: key %q", class, "‹k›")
	const text = `busy: key "‹k›"`
	for _, c := range []struct {
		err      error
		text     string
		hasClass bool
	}{
		{cause, text, true},
		{Wrapf(cause, "at %s", "‹a›"), "at ‹a›: " + text, true},
		{Join(nil, cause), text, true},
		{Join(cause, Join(cause, context.Canceled)), text + "\n" + text + "\ncontext canceled", true},
		{Handled(cause), text, false},
		{Handled(Join(cause, cause)), text + "\n" + text, false},
		{Classify(context.Canceled, cause), "context canceled: " + text, true},
	} {
		// errors.Wrap prints its cause with the library's formatter, and not with Error.
		wrapped := errors.Wrap(errors.Wrap(c.err, "b"), "a")
		if c.err.Error() != c.text || wrapped.Error() != "a: b: "+c.text {
			t.Errorf("got %q, and wrapped %q; want %q", c.err.Error(), wrapped.Error(), c.text)
		}
		if errors.Is(wrapped, class) != c.hasClass || stderrors.Is(wrapped, class) != c.hasClass {
			t.Errorf("%q: want it to have the class: %v", c.err, c.hasClass)
		}
	}
	if errors.Is(Handled(context.Canceled), context.Canceled) {
		t.Error("Handled kept the class of a bare sentinel")
	}
	if Wrapf(nil, "a") != nil || Join(nil, nil) != nil || Handled(nil) != nil {
		t.Error("nil became an error")
	}
}
