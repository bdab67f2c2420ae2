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
		{Mark(errors.Handled(timedOut), class), "waiting: context deadline exceeded", true, false},
		{errors.Newf("%w: %v", class, timedOut), "outcome unknown: waiting: context deadline exceeded", true, false},
		{errors.Wrap(errors.Handled(Mark(timedOut, class)), "a"), "a: waiting: context deadline exceeded", false, false},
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
