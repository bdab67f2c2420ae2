package statuspage

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// answer is what a search found.
type answer struct {
	rows []row
	gaps []rangedesc.Span // That have keys which it asked for.

	Missing string           // Says that no range has the ID.
	OnlyID  bool             // The text was not taken for a key, though it could be one.
	Store   *diagnosis.Store // That the text names.
}

// match is why some ranges were found. It is shown as Label and then Key.
type match struct {
	Label string
	Key   diagnosis.Bound
}

// add lists each range once, under the first match that has it.
func (a *answer) add(m match, ranges []*diagnosis.Range) {
	listed := map[*diagnosis.Range]bool{}
	for _, r := range a.rows {
		listed[r.Range] = true
	}
	for _, r := range ranges {
		if !listed[r] {
			a.rows = append(a.rows, row{Range: r, Match: &m})
		}
	}
}

// search takes text for each thing that it may be: r42 for an ID, 42 for both an ID and
// a key, and a bound or a span as the page, the command or a log shows it for that bound.
func (s *survey) search(text string) (a answer) {
	bare := !strings.ContainsAny(text[:1], "rRsS")
	if id, err := rangedesc.ParseRangeID(text); err == nil {
		if r := s.Range(id); r != nil {
			a.add(match{Label: "By ID"}, []*diagnosis.Range{r})
		} else {
			a.Missing = s.noSuchRange(id)
		}
		a.OnlyID = !bare
	}
	if id, err := rangedesc.ParseStoreID(text); err == nil && !bare && slices.Contains(s.Stores, s.Store(id)) {
		a.Store = s.Store(id)
	}
	if !a.OnlyID {
		s.searchKeys(&a, text)
	}
	return a
}

func (s *survey) searchKeys(a *answer, text string) {
	bound := s.readBound(text)
	switch {
	case bound == nil:
		s.searchKey(a, []byte(text))
	case bound[0] == "min":
		a.add(match{Label: "By bound: begins at", Key: bound}, s.where(func(span rangedesc.Span) bool { return len(span.Start) == 0 }))
	case bound[0] == "max":
		a.add(match{Label: "By bound: ends at", Key: bound}, s.where(func(span rangedesc.Span) bool { return len(span.End) == 0 }))
	case len(bound) == 1:
		s.searchKey(a, unquote(bound[0]))
	default:
		s.searchExcerpt(a, bound)
	}
}

func (s *survey) searchKey(a *answer, key []byte) {
	shown := diagnosis.Bound{`""`}
	if len(key) > 0 {
		shown = s.Bounds(rangedesc.Span{Start: key}).Start
	}
	prefix := rangedesc.Prefix(key)
	holder := s.where(func(span rangedesc.Span) bool { return span.Contains(key) })
	if len(holder) == 1 && len(a.rows) == 1 && a.rows[0].Range == holder[0] {
		a.rows[0].Match = &match{Label: "By ID, and by key: holds", Key: shown}
	}
	a.add(match{Label: "By key: holds", Key: shown}, holder)
	a.add(match{Label: "By key: holds other keys that begin with", Key: shown}, s.where(prefix.Overlaps))
	a.gaps = slices.DeleteFunc(slices.Clone(s.Gaps), func(gap rangedesc.Span) bool { return !gap.Overlaps(prefix) })
}

// searchExcerpt looks for a bound that has parts left out. It may have been copied before a
// split changed which parts are shown, or from a log, and may then fit many bounds or none.
func (s *survey) searchExcerpt(a *answer, bound diagnosis.Bound) {
	like := s.where(func(span rangedesc.Span) bool { return fits(span.Start, bound) })
	same := slices.DeleteFunc(slices.Clone(like), func(r *diagnosis.Range) bool {
		return !slices.Equal(s.Bounds(r.Desc.Span).Start, bound)
	})
	switch {
	case len(same) > 0:
		a.add(match{Label: "By bound: begins at", Key: bound}, same)
	case len(like) > 0:
		a.add(match{Label: "By bound: begins at a key that fits", Key: bound}, like)
	default:
		head := match{Label: "No bound fits that shortened key. These hold keys that begin with", Key: bound[:1]}
		a.add(head, s.where(rangedesc.Prefix(unquote(bound[0])).Overlaps))
	}
}

func (s *survey) where(admits func(rangedesc.Span) bool) (ranges []*diagnosis.Range) {
	for _, r := range s.Ranges {
		if admits(r.Desc.Span) {
			ranges = append(ranges, r)
		}
	}
	return ranges
}

// readBound returns the bound that text shows, or nil if text is a plain key. A bound
// that was copied without its outer quotes counts only if a range begins there.
func (s *survey) readBound(text string) diagnosis.Bound {
	if bound := parseBound(text); bound != nil {
		return bound
	}
	for _, quoted := range []string{`"` + text + `"`, `"` + text, text + `"`} {
		bound := parseBound(quoted)
		if bound != nil && len(s.where(func(span rangedesc.Span) bool { return fits(span.Start, bound) })) > 0 {
			return bound
		}
	}
	return nil
}

// parseBound reads the first bound of text, which may have the rest of its span around it.
// It returns nil for any other text.
func parseBound(text string) diagnosis.Bound {
	bound, rest := cutBound(strings.TrimPrefix(text, "["))
	if after, found := strings.CutPrefix(rest, ","); found {
		_, rest = cutBound(strings.TrimSpace(after))
	}
	if rest != "" && rest != ")" {
		return nil
	}
	return bound
}

// cutBound reads a bound from the start of text. Its quoted parts and its ellipses take
// turns, and logs write the latter as three dots.
func cutBound(text string) (bound diagnosis.Bound, rest string) {
	for _, end := range []string{"min", "max"} {
		if rest, found := strings.CutPrefix(text, end); found {
			return diagnosis.Bound{end}, rest
		}
	}
	for {
		part, err := strconv.QuotedPrefix(text)
		if err != nil || part[0] != '"' {
			return bound, text
		}
		bound, text = append(bound, part), text[len(part):]
		rest, found := strings.CutPrefix(text, diagnosis.Ellipsis)
		if !found {
			rest, found = strings.CutPrefix(text, "...")
		}
		if !found {
			return bound, text
		}
		bound, text = append(bound, diagnosis.Ellipsis), rest
	}
}

// fits reports whether key has the parts of bound, with anything at its ellipses.
func fits(key []byte, bound diagnosis.Bound) bool {
	rest, found := bytes.CutPrefix(key, unquote(bound[0]))
	if len(bound) == 1 {
		return found && len(rest) == 0
	}
	for i := 2; found && i < len(bound); i += 2 {
		if i == len(bound)-1 {
			return bytes.HasSuffix(rest, unquote(bound[i]))
		}
		_, rest, found = bytes.Cut(rest, unquote(bound[i]))
	}
	return found
}

// unquote takes a part that cutBound has checked.
func unquote(part string) []byte {
	key, _ := strconv.Unquote(part)
	return []byte(key)
}
