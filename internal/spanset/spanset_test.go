package spanset

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rangekit/rangekit/rangedesc"
)

const alphabet = 12

func randomSpans(random *rand.Rand, n int) (spans []rangedesc.Span) {
	bound := func(i int) []byte { return []byte{byte(i)}[:min(i%alphabet, 1)] } // Both ends of the key space are empty.
	for range n {
		from := random.IntN(alphabet)
		spans = append(spans, rangedesc.Span{Start: bound(from), End: bound(min(from+1+random.IntN(4), alphabet))})
	}
	return spans
}

// members is the model: a bit for each key that the spans have.
func members(spans []rangedesc.Span) (bits uint) {
	for i := range alphabet {
		if slices.ContainsFunc(spans, func(s rangedesc.Span) bool { return s.Contains([]byte{byte(i)}) }) {
			bits |= 1 << i
		}
	}
	return bits
}

func TestSetsAgreeWithBits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		x, y := randomSpans(random, random.IntN(5)), randomSpans(random, random.IntN(5))
		a, b := Of(slices.Clone(x)...), Of(slices.Clone(y)...)
		for name, c := range map[string]struct {
			got  Set
			want uint
		}{"Of": {a, members(x)}, "Intersect": {a.Intersect(b), members(x) & members(y)}, "Minus": {a.Minus(b), members(x) &^ members(y)}} {
			apart := len(c.got) == len(Of(slices.Clone(c.got)...))
			if members(c.got) != c.want || !apart {
				t.Fatalf("%s of %v and %v gave %v", name, x, y, c.got)
			}
		}
	}
}

func TestIndexVisitsExactlyTheItemsThatOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	var index Index[int]
	var items []*Item[int]
	for i := range 2000 {
		items = append(items, index.Add(randomSpans(random, 1)[0], i))
		for len(items) > random.IntN(100) {
			gone := random.IntN(len(items))
			index.Remove(items[gone])
			items = slices.Delete(items, gone, gone+1)
		}
		set := Of(randomSpans(random, 2)...)
		var got, want []string
		index.Visit(set, func(value int, overlapped Set) { got = append(got, fmt.Sprint(value, overlapped)) })
		for _, item := range items {
			overlapped := slices.DeleteFunc(slices.Clone(set), func(s rangedesc.Span) bool { return !s.Overlaps(item.span) })
			if len(overlapped) > 0 {
				want = append(want, fmt.Sprint(item.Value, overlapped))
			}
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("%v overlaps %v, want %v", set, got, want)
		}
	}
}

func TestPileWidensOnlyWhenItsKeysDoNotFit(t *testing.T) {
	key := func(i int) rangedesc.Span { return rangedesc.Point(fmt.Appendf(nil, "%06d", i)) }
	for distinct, want := range map[int]int{3: 3, 100_000: 1} {
		var p Pile
		for i := range 100_000 {
			p.AddSet(Set{key(i % distinct)})
			if p.bytes > pileBytes || len(p.spans) > pileBytes/spanBytes {
				t.Fatalf("it holds %d spans", len(p.spans))
			}
		}
		got := p.Take()
		if len(got) != want || !got.Hull().Equal(hull(key(0), key(distinct-1))) || !p.Empty() {
			t.Errorf("%d keys left %d spans in %v", distinct, len(got), got.Hull())
		}
	}
}
