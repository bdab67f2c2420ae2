package kv_test

import (
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

type onlySpan struct{ rangekit.ReadWriter }

func (onlySpan) Span() rangedesc.Span {
	return rangedesc.Span{Start: []byte("‹a›"), End: []byte("‹b›")}
}

// A receipt stores the text, so it must be the same in every version.
func TestErrorOfApplyHasTheTextOfTheLastRelease(t *testing.T) {
	_, err := kv.Machine{}.Apply(onlySpan{}, []byte("\xffkvCd\x00\x00\x00\x00"))
	if want := `malformed kv request: ["‹a›", "‹b›") is not the span of one key`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
