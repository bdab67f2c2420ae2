package kv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

func span(start, end string) rangedesc.Span {
	return rangedesc.Span{Start: []byte(start), End: []byte(end)}
}

func TestScan(t *testing.T) {
	onClusters(t, func(t *testing.T, node *rangekit.Node, db *kv.Client) {
		for key, value := range map[string]string{"": "0", "a": "1", "b": "", "e": "3", "f": "4"} {
			must(t, db.Put(t.Context(), []byte(key), []byte(value)))
		}
		must(t, node.Split(t.Context(), []byte("b"), []byte("c"), []byte("d"), []byte("x")))
		for _, c := range []struct {
			span  rangedesc.Span
			limit int
			want  string
		}{
			{span("", ""), 0, "=0 a=1 b= e=3 f=4"},
			{span("", ""), -1, "=0 a=1 b= e=3 f=4"},
			{span("", ""), 9, "=0 a=1 b= e=3 f=4"},
			{span("", ""), 1, "=0"},
			{span("", ""), 2, "=0 a=1"},
			{span("", ""), 4, "=0 a=1 b= e=3"},
			{span("a", "f"), 0, "a=1 b= e=3"},
			{span("c", "e"), 0, ""},
			{span("a", "a"), 0, ""},
		} {
			pairs := db.Scan(t.Context(), c.span, c.limit)
			for _, err := range pairs {
				must(t, err)
				break // An iterator that was left starts afresh.
			}
			var got []string
			for pair, err := range pairs {
				must(t, err)
				got = append(got, fmt.Sprintf("%s=%s", pair.Key, pair.Value))
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("Scan(%v, %d) = %v, want %s", c.span, c.limit, got, c.want)
			}
		}
	})
}

func TestScanEndsWithItsError(t *testing.T) {
	node := start(t, 1, kv.Machine{})
	db := kv.New(node.Client)
	must(t, db.Put(t.Context(), []byte("a"), nil))
	must(t, node.Split(t.Context(), []byte("b")))
	yields := func(s rangedesc.Span, want ...error) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var got []error
		for _, err := range db.Scan(ctx, s, 0) {
			got = append(got, err)
			cancel()
		}
		if !slices.EqualFunc(got, want, errors.Is) {
			t.Errorf("Scan(%v) gave %v, want %v", s, got, want)
		}
	}
	yields(span("", ""), nil, context.Canceled)
	yields(span("b", "a"), rangekit.ErrInvalidRequest)
}

// smallPages fails a query whose result is past the bound of a page.
type smallPages struct{ kv.Machine }

func (m smallPages) Query(r rangekit.Reader, query []byte) ([]byte, error) {
	out, err := m.Machine.Query(r, query)
	if len(out) > 1<<20+rangekit.MaxKeyBytes {
		return nil, fmt.Errorf("a page of %d bytes", len(out))
	}
	return out, err
}

func TestScanWhileRangesSplitAndMerge(t *testing.T) {
	node := start(t, 3, smallPages{})
	db := kv.New(node.Client)
	const keys = 24
	value := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 300<<10) } // Three to a page.
	for i := range keys + 1 {                                                     // The last is past the span.
		must(t, db.Put(t.Context(), []byte{byte(i)}, value(i)))
	}
	must(t, node.Split(t.Context(), []byte{4}, []byte{14}))
	i := 0
	for pair, err := range db.Scan(t.Context(), rangedesc.Span{End: []byte{keys}}, 0) {
		if must(t, err); !bytes.Equal(pair.Key, []byte{byte(i)}) || !bytes.Equal(pair.Value, value(i)) {
			t.Fatalf("pair %d has the key %v and %d bytes", i, pair.Key, len(pair.Value))
		}
		switch i {
		case 3, 12: // The boundary ahead goes.
			must(t, node.Merge(t.Context(), pair.Key))
		case 4: // Boundaries come inside this page, at its end, and in the next.
			must(t, node.Split(t.Context(), []byte{5}, []byte{7}, []byte{8}))
		}
		i++
	}
	if i != keys {
		t.Errorf("the scan gave %d pairs of %d", i, keys)
	}
}
