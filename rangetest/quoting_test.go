package rangetest_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// The runes ‹ and › are those that cockroachdb/errors takes for marks of redaction.
func TestErrorsQuoteKeysAsTheyWereGiven(t *testing.T) {
	splitKey := func(key []byte) []byte {
		switch {
		case bytes.Equal(key, []byte("‹panics›")):
			panic("‹oops›")
		case bytes.Equal(key, []byte("‹late›")):
			return append(key, 0)
		default:
			return key
		}
	}
	runGuest(t, rangetest.Options{SplitKey: splitKey}, func(t *testing.T, g *guest) {
		ctx := t.Context()
		nothing := func(rangekit.ReadWriter) ([]byte, error) { return nil, nil }
		g.split("‹m›")
		cases := []struct {
			name  string
			call  func() error
			class error
			quote string
		}{
			{"a write that spans ranges", func() error {
				return g.write(g.span("‹a›", "‹z›"), nothing)
			}, rangekit.ErrSpansRanges, `["‹a›", "‹z›")`},
			{"a read that spans ranges", func() error {
				_, err := g.read(g.span("‹a›", "‹z›"), func(rangekit.Reader) ([]byte, error) { return nil, nil })
				return err
			}, rangekit.ErrSpansRanges, `["‹a›", "‹z›")`},
			{"a backward span", func() error {
				return g.write(g.span("‹z›", "‹a›"), nothing)
			}, rangekit.ErrInvalidRequest, `["‹z›", "‹a›")`},
			{"a key outside the span", func() error {
				return g.write(g.point("‹a›"), func(rw rangekit.ReadWriter) ([]byte, error) { return nil, rw.Delete([]byte("‹b›")) })
			}, rangekit.ErrOutOfSpan, `"‹b›" is not in`},
			{"an ID that is used again", func() (err error) {
				for range 2 {
					r := g.setting("‹a›", "1")
					r.ID = []byte("‹id›")
					_, err = g.client.Write(ctx, r)
				}
				return err
			}, rangekit.ErrIDReused, `"‹a›" with the ID "‹id›"`},
			{"SplitKey panics", func() error {
				return g.client.Split(ctx, []byte("‹panics›"))
			}, rangekit.ErrInvalidChange, `SplitKey panicked on "‹panics›": ‹oops›`},
			{"the key of a split that fails", func() error {
				return g.client.Split(ctx, []byte("‹panics›"))
			}, rangekit.ErrInvalidChange, `splitting at "‹panics›"`},
			{"SplitKey gives a later key", func() error {
				return g.client.Split(ctx, []byte("‹late›"))
			}, rangekit.ErrInvalidChange, `after its key "‹late›"`},
			{"an empty range is halved", func() error {
				return g.client.SplitInHalf(ctx, []byte("‹m›"))
			}, rangekit.ErrUnsplittable, `["‹m›", `},
			{"a stale descriptor", func() error {
				stale := g.ranges()[1].Desc
				stale.Generation--
				_, err := g.client.ChangeReplicas(ctx, stale, rangedesc.Change{Type: rangedesc.RemoveVoter, StoreID: 3})
				return err
			}, rangekit.ErrDescriptorChanged, `"‹m›"`},
		}
		for name, client := range map[string]*rangekit.Client{"embedded": g.Node(1).Client, "dialled": g.Client()} {
			g.client = client
			for _, c := range cases {
				err := c.call()
				if !errors.Is(err, c.class) || !strings.Contains(err.Error(), c.quote) || fmt.Sprint(err) != err.Error() {
					t.Errorf("%s, %s: got %v, want %v with %s", name, c.name, err, c.class, c.quote)
				}
			}
		}
	})
}
