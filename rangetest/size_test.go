package rangetest_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// sizeWalk changes a cluster at random, and keeps the size of each pair.
type sizeWalk struct {
	*guest
	random *rand.Rand
	sizes  map[string]int
}

func (w *sizeWalk) key() string { return string(rune('a' + w.random.IntN(12))) }

func (w *sizeWalk) step() string {
	key, ranges := w.key(), w.ranges()
	switch n := w.random.IntN(16); {
	case n < 4:
		size := w.random.IntN(300)
		w.set(key, strings.Repeat("v", size))
		w.sizes[key] = len(key) + size
		return "a write"
	case n < 6: // More than are deleted one by one.
		w.must(w.write(rangedesc.Prefix([]byte(key)), func(rw rangekit.ReadWriter) (_ []byte, err error) {
			for i := range 1100 {
				err = errors.Join(err, rw.Set(fmt.Append([]byte(key), i), []byte("v")))
			}
			return nil, err
		}))
		for i := range 1100 {
			w.sizes[fmt.Sprint(key, i)] = len(fmt.Sprint(key, i)) + 1
		}
		return "many writes"
	case n < 7:
		w.must(w.write(w.point(key), func(rw rangekit.ReadWriter) ([]byte, error) { return nil, rw.Delete([]byte(key)) }))
		delete(w.sizes, key)
		return "a deletion"
	case n < 9:
		var span rangedesc.Span
		for _, r := range ranges {
			if r.Desc.Span.Contains([]byte(key)) {
				span = r.Desc.Span.Intersect(w.span(key, string(key[0]+3)))
			}
		}
		fails := w.random.IntN(3) == 0
		err := w.write(span, func(rw rangekit.ReadWriter) ([]byte, error) {
			if err := rw.DeleteSpan(span); !fails {
				return nil, err
			}
			return nil, errors.New("taken back")
		})
		if fails {
			w.wantError(err, nil, "taken back")
			return "a command that failed"
		}
		w.must(err)
		maps.DeleteFunc(w.sizes, func(key string, _ int) bool { return span.Contains([]byte(key)) })
		return "a span's deletion"
	case n < 11:
		w.must(w.client.Split(w.t.Context(), []byte(key), []byte(w.key())))
		return "a split"
	case n < 13 && len(ranges) > 1:
		w.must(w.client.Merge(w.t.Context(), pick(w.random, ranges[:len(ranges)-1]).Desc.Span.Start))
		return "a merge"
	case n < 15: // The size then comes from a replica that may have been filled just now.
		first := rangedesc.StoreID(w.random.IntN(3))
		w.must(w.relocate(key, first+1, (first+1)%3+1))
		return "a move"
	default:
		w.bounce(1, 2, 3)
		w.must(w.Check())
		return "a restart"
	}
}

func TestRangeBytesAreExact(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			runGuest(t, rangetest.Options{Seed: seed, Large: seed%2 == 0}, func(t *testing.T, g *guest) {
				w := &sizeWalk{g, rand.New(rand.NewPCG(seed, 0)), map[string]int{}}
				for i := range 60 {
					did := w.step()
					for _, r := range g.ranges() {
						var want int64
						for key, size := range w.sizes {
							if r.Desc.Span.Contains([]byte(key)) {
								want += int64(size)
							}
						}
						if r.Bytes != want {
							t.Fatalf("after step %d, %s, %v has %d bytes, want %d", i, did, r, r.Bytes, want)
						}
					}
				}
			})
		})
	}
}

// wantSizes checks each range's start and size.
func (g *guest) wantSizes(want string) {
	g.t.Helper()
	var got []string
	for _, r := range g.ranges() {
		got = append(got, fmt.Sprintf("%s:%d", r.Desc.Span.Start, r.Bytes))
	}
	if got := strings.Join(got, " "); got != want {
		g.t.Errorf("the ranges are %s, want %s", got, want)
	}
}

func (g *guest) halve(key string) error { return g.client.SplitInHalf(g.t.Context(), []byte(key)) }

func TestSplitInHalfDividesBytesNotKeys(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
		g.wantError(g.halve(""), rangekit.ErrUnsplittable, "at most one record")
		g.set("e", strings.Repeat("v", 39))
		g.wantError(g.halve(""), rangekit.ErrUnsplittable, "at most one record")
		for _, key := range []string{"a", "b", "c", "d"} {
			g.set(key, strings.Repeat("v", 9))
		}
		g.must(g.halve("z"))
		g.wantSizes(":40 e:40")
		g.must(g.halve("a"))
		g.wantError(g.halve("e"), rangekit.ErrUnsplittable, `["e", max)`)
		g.wantSizes(":20 c:20 e:40")
	})
}

func TestNoSplitCutsARecord(t *testing.T) {
	record := func(key []byte) []byte {
		first, _, _ := bytes.Cut(key, []byte("/"))
		return first
	}
	runGuest(t, rangetest.Options{SplitKey: record}, func(_ *testing.T, g *guest) {
		for _, key := range []string{"b/1", "b/2", "b/3", "b/4", "b/5"} {
			g.set(key, "1234567")
		}
		g.wantError(g.halve(""), rangekit.ErrUnsplittable, "")
		g.set("a/1", "1234567")
		g.set("c/1", "1234567")
		g.set("c/2", "1234567")
		g.must(g.halve(""))
		g.wantSizes(":60 c:20")
		g.split("c/2")
		g.split("b/3")
		g.wantError(g.halve("b"), rangekit.ErrUnsplittable, "")
		g.wantSizes(":10 b:50 c:20")
	})
}

func TestBrokenSplitKeyIsAnError(t *testing.T) {
	for text, record := range map[string]func([]byte) []byte{
		"SplitKey panicked":      func([]byte) []byte { panic("oops") },
		"which is after its key": func(key []byte) []byte { return append(key, 0) },
	} {
		t.Run(text, func(t *testing.T) {
			runGuest(t, rangetest.Options{SplitKey: record}, func(t *testing.T, g *guest) {
				g.set("a", "1")
				g.set("b", "1")
				g.wantError(g.halve(""), rangekit.ErrInvalidChange, text)
				g.wantError(g.client.Split(t.Context(), []byte("b")), rangekit.ErrInvalidChange, text)
				g.wantSizes(":4")
			})
		})
	}
}
