package diagnosis

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rangekit/rangekit/rangedesc"
)

// What is shown of a key, in bytes.
const (
	wholeKey   = 64 // A key that is no longer is shown whole.
	keyHead    = 16 // A longer one shows its head,
	beforeFork = 6  // and this much around each fork: a place where other bounds part from it.
	afterFork  = 20
	mostForks  = 8 // The last ones.
)

// Ellipsis stands, outside any quotes, for bytes that a Bound leaves out.
const Ellipsis = "…"

// Bound is a key as it is shown. Each part is a quoted Go string, an Ellipsis, or one of
// min and max. It is safe in a terminal. A page must isolate each part's direction of writing.
type Bound []string

// String gives the form "users/"…"/0042".
func (b Bound) String() string { return strings.Join(b, "") }

// Bounds is a span as it is shown.
type Bounds struct{ Start, End Bound }

// String gives the form ["a", "m").
func (b Bounds) String() string { return "[" + b.Start.String() + ", " + b.End.String() + ")" }

// Bounds shows a span. Of a long key it keeps the head and the parts that tell it from the
// cluster's other bounds, and it never cuts inside a character. A range's bound looks
// the same in every span that is made of whole ranges.
func (c *Cluster) Bounds(span rangedesc.Span) Bounds {
	b := Bounds{Bound{"min"}, Bound{"max"}}
	if len(span.Start) > 0 {
		b.Start = excerpt(span.Start, c.forks(span.Start, span.End))
	}
	if len(span.End) > 0 {
		b.End = excerpt(span.End, c.forks(span.End, span.Start))
	}
	return b
}

// forks returns the offsets at which the cluster's bounds, or other, part from key, in order.
func (c *Cluster) forks(key, other []byte) (forks []int) {
	if len(key) <= wholeKey {
		return nil
	}
	// alike has the bounds that match key up to the last fork. Its ends part from key first.
	for alike := c.bounds; len(alike) > 0; {
		first, last := alike[0], alike[len(alike)-1]
		if len(alike) == 1 && bytes.Equal(first, key) {
			break
		}
		fork := min(CommonPrefix(key, first), CommonPrefix(key, last))
		forks = append(forks, fork)
		if fork == len(key) {
			break
		}
		alike = withPrefix(alike, key[:fork+1])
	}
	if len(other) > 0 {
		forks = append(forks, CommonPrefix(key, other))
	}
	slices.Sort(forks)
	forks = slices.Compact(forks)
	return forks[max(len(forks)-mostForks, 0):]
}

// withPrefix returns those of the sorted keys that begin with prefix.
func withPrefix(keys [][]byte, prefix []byte) [][]byte {
	span := rangedesc.Prefix(prefix)
	if len(span.End) > 0 {
		end, _ := slices.BinarySearchFunc(keys, span.End, bytes.Compare)
		keys = keys[:end]
	}
	start, _ := slices.BinarySearchFunc(keys, span.Start, bytes.Compare)
	return keys[start:]
}

func excerpt(key []byte, forks []int) (b Bound) {
	if len(key) <= wholeKey {
		return Bound{strconv.Quote(string(key))}
	}
	from, to := 0, keyHead // The part that is being gathered.
	emit := func() {
		b = append(b, strconv.Quote(string(key[CharacterStart(key, from):CharacterStart(key, to)])))
	}
	for _, fork := range forks {
		if fork-beforeFork > to+beforeFork { // A shorter gap is not worth its ellipsis.
			emit()
			b = append(b, Ellipsis)
			from = fork - beforeFork
		}
		to = fork + afterFork
	}
	if from == 0 { // With one part, there is room for more of it.
		to = max(to, wholeKey)
	}
	if to+beforeFork >= len(key) {
		to = len(key)
	}
	emit()
	if to < len(key) {
		b = append(b, Ellipsis)
	}
	return b
}

// CommonPrefix returns how many bytes a and b share at their start.
func CommonPrefix(a, b []byte) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// CharacterStart moves an offset back to the start of the character that it is in, where
// a character includes its combining marks. It goes back at most a few bytes.
func CharacterStart(key []byte, offset int) int {
	const longest = 12 // Less than afterFork, so that a fork is always shown.
	if offset >= len(key) {
		return len(key)
	}
	for at := offset; at >= max(offset-longest, 0); at-- {
		r, size := utf8.DecodeRune(key[at:])
		if (r != utf8.RuneError || size > 1) && !unicode.IsMark(r) {
			return at
		}
	}
	return offset
}

// distinctKeys sorts keys in place, and drops repeats and the empty key.
func distinctKeys(keys [][]byte) [][]byte {
	keys = slices.DeleteFunc(keys, func(key []byte) bool { return len(key) == 0 })
	slices.SortFunc(keys, bytes.Compare)
	return slices.CompactFunc(keys, bytes.Equal)
}
