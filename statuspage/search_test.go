package statuspage

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rangekit/rangekit/rangedesc"
)

// surveyCutAt has ranges r1, r2 and so on, which meet at the sorted keys.
func surveyCutAt(keys ...string) *survey {
	status := newFake(len(keys) + 1).status
	for i, key := range keys {
		status.Ranges[i].Desc.Span.End, status.Ranges[i+1].Desc.Span.Start = []byte(key), []byte(key)
	}
	return newSurvey(status, time.Time{})
}

func TestSearchSaysWhatMatched(t *testing.T) {
	long := strings.Repeat("x", 200)
	s := surveyCutAt("3", "3a", `C:\temp`, "a\x80", long+"1", long+"2")
	for text, want := range map[string]string{
		"r3":                             `r3 By ID`,
		"r99999":                         ``,
		`"r99999"`:                       `r5 By key: holds"r99999"`,
		"3":                              `r3 By ID; r2 By key: holds"3"`,
		"1":                              `r1 By ID, and by key: holds"1"`,
		`"3"`:                            `r2 By key: holds"3"; r3 By key: holds other keys that begin with"3"`,
		`C:\temp`:                        `r4 By key: holds"C:\\temp"`,
		`a\x80`:                          `r5 By key: holds"a\x80"`,
		`"a\x80")`:                       `r5 By key: holds"a\x80"`,
		`[min, "3")`:                     `r1 By bound: begins atmin`,
		`max`:                            `r7 By bound: ends atmax`,
		`minor`:                          `r5 By key: holds"minor"`,
		`"3"b`:                           `r1 By key: holds"\"3\"b"`,
		`"xxx"...`:                       `r6 By bound: begins at a key that fits"xxx"…; r7 By bound: begins at a key that fits"xxx"…`,
		`"xx"…"x2"`:                      `r7 By bound: begins at a key that fits"xx"…"x2"`,
		`"b"…"gone"`:                     `r5 No bound fits that shortened key. These hold keys that begin with"b"`,
		`xxxxxxxxxxxxxxxxxxxx"…"xxxxxx1`: `r6 By bound: begins at"xxxxxxxxxxxxxxxxxxxx"…"xxxxxx1"`,
	} {
		var got []string
		for _, r := range s.search(text).rows {
			got = append(got, fmt.Sprintf("%v %s%v", r.Desc.RangeID, r.Match.Label, r.Match.Key))
		}
		if got := strings.Join(got, "; "); got != want {
			t.Errorf("%s found %s, want %s", text, got, want)
		}
	}
	if a := s.search("r99999"); !a.OnlyID || !strings.Contains(a.Missing, "No range has the ID r99999") {
		t.Errorf("an ID that no range has gave %+v", a)
	}
	if s.search("S3").Store != s.Store(3) || s.search("s9").Store != nil || s.search("3").Store != nil {
		t.Error("a store is offered for text that names none, or not for its name")
	}
}

func TestAPastedBoundFindsItsRange(t *testing.T) {
	piece := rapid.SampledFrom([]string{"a", "7", "r", " ", `"`, `\`, "…", "...", ", ", "[", ")", "min", "\xff", "\x00", "שלום", strings.Repeat("語", 30)})
	key := rapid.Map(rapid.SliceOfN(piece, 1, 6), func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfNDistinct(key, 1, 20, rapid.ID).Draw(t, "keys")
		slices.Sort(keys)
		s := surveyCutAt(keys...)
		for _, r := range s.Ranges {
			bounds := s.Bounds(r.Desc.Span)
			for _, text := range []string{bounds.Start.String(), bounds.String(), "[" + bounds.Start.String() + ","} {
				if rows := s.search(text).rows; len(rows) == 0 || rows[0].Range != r {
					t.Fatalf("%s does not find %v first", text, r.Desc.RangeID)
				}
			}
			if key := r.Desc.Span.Start; len(key) > 0 && !slices.ContainsFunc(s.search(rangedesc.FormatKey(key)).rows, func(found row) bool { return found.Range == r }) {
				t.Fatalf("%s, as a log has it, does not find %v", rangedesc.FormatKey(key), r.Desc.RangeID)
			}
		}
	})
}
