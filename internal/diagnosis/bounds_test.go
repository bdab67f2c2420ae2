package diagnosis

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestBoundsShowWhereTheyDiffer(t *testing.T) {
	long := "tenant/0001/" + strings.Repeat("x", 200)
	c := Of(statusOf("a\xff\u202e", long+"/0041", long+"/0042"+long))
	for i, want := range []string{
		`[min, "a\xff\u202e")`,
		`["a\xff\u202e", "tenant/0001/xxxxxxxx"…"xx/0041")`,
		`["tenant/0001/xxxxxxxx"…"xx/0041", "tenant/0001/xxxxxxxx"…"xx/0042tenant/0001/xxxxxxx"…)`,
		`["tenant/0001/xxxxxxxx"…"xx/0042tenant/0001/xxxxxxx"…, max)`,
	} {
		if got := c.Bounds(c.Ranges[i].Desc.Span).String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	// These are the bounds of no range, as in a history.
	contains(t, c.Bounds(span(long+long+"1", long+long+"2")).String(), `x1", "`, `x2")`)
}

func TestBoundsAreDistinctAndKeepCharactersWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		filler := strings.Repeat(rapid.SampledFrom([]string{"x", "é", "語", "😀", "e\u0301"}).Draw(t, "filler"), 70)
		word := rapid.SampledFrom([]string{"a", "b", "語", "誤"})
		keys := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
			return filler + word.Draw(t, "1") + filler + word.Draw(t, "2") + filler + word.Draw(t, "3") + filler
		}), 1, 30).Draw(t, "keys")
		slices.Sort(keys)
		c := Of(statusOf(slices.Compact(keys)...))
		seen := map[string]bool{}
		for i, r := range c.Ranges[1:] {
			shown := c.Bounds(r.Desc.Span).Start.String()
			cut := strings.Contains(shown, `\x`) || strings.Contains(shown, "\"\u0301") || strings.Contains(shown, `e"`)
			if seen[shown] || cut || len(shown) > 160 || shown != c.Bounds(c.Ranges[i].Desc.Span).End.String() {
				t.Fatalf("%v begins at %s", r.Desc.RangeID, shown)
			}
			seen[shown] = true
		}
	})
}
