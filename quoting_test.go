package rangekit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// The runes ‹ and › are those that cockroachdb/errors takes for marks of redaction.
func TestErrorsQuoteKeysAsTheyWereGiven(t *testing.T) {
	span := rangedesc.Span{Start: []byte("‹a›"), End: []byte("‹b›")}
	_, overlap := cluster.Normalise(wire.Policy{Rules: []wire.Rule{{Span: span}, {Span: span}}})
	_, badRule := cluster.Normalise(wire.Policy{Rules: []wire.Rule{{Span: span, Voters: -1}}})
	backwards := base.CheckSpan(rangedesc.Span{Start: span.End, End: span.Start})
	badDescriptor := rangedesc.Descriptor{RangeID: 1, Span: rangedesc.Span{Start: span.End, End: span.Start}}.Validate()
	remote := wire.EncodeError(fmt.Errorf("%v: %w", span, context.DeadlineExceeded)).Err()
	wrappedRemote := errors.Wrap(errors.Wrap(remote, "calling"), "splitting")
	for _, err := range []error{overlap, badRule, backwards, badDescriptor, wrappedRemote} {
		if !strings.Contains(fmt.Sprint(err), `"‹a›"`) {
			t.Errorf("got %v", err)
		}
	}
}
