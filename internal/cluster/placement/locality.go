package placement

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rangekit/rangekit/internal/errs"
)

const maxLocalityBytes = 256

// ParseLocality returns a locality in its normal form, lower case and trimmed:
// "Region=EU, zone=a " becomes "region=eu,zone=a". The empty locality is valid.
func ParseLocality(text string) (string, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return "", nil
	case !utf8.ValidString(text):
		return "", errs.Errorf("locality %.64q is not valid UTF-8", text)
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", errs.Errorf("locality %.64q has a control character", text)
	}
	var tiers []string
	size := -1
	for tier := range strings.SplitSeq(strings.ToLower(text), ",") {
		key, value, found := strings.Cut(tier, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		var problem string
		switch {
		case !found:
			problem = `has no "="`
		case key == "":
			problem = "has an empty key"
		case value == "":
			problem = "has an empty value"
		case strings.Contains(value, "="):
			problem = `has more than one "="`
		case slices.ContainsFunc(tiers, func(t string) bool { return strings.HasPrefix(t, key+"=") }):
			problem = "repeats a key"
		}
		if problem != "" {
			return "", errs.Errorf("locality %.64q: the tier %.64q %s: write it as region=eu,zone=a", text, strings.TrimSpace(tier), problem)
		}
		if size += len(key) + len(value) + len("=,"); size > maxLocalityBytes {
			return "", errs.Errorf("locality %.64q is longer than %d bytes", text, maxLocalityBytes)
		}
		tiers = append(tiers, key+"="+value)
	}
	return strings.Join(tiers, ","), nil
}

// in reports whether s has every tier of locality.
func (s *store) in(locality string) bool {
	for tier := range strings.SplitSeq(locality, ",") {
		if tier != "" && !slices.Contains(s.tiers, tier) {
			return false
		}
	}
	return true
}

// allows reports whether s may hold a replica under g.
func (g *Goal) allows(s *store) bool {
	return len(g.Require) == 0 || slices.ContainsFunc(g.Require, s.in)
}

// rank is the position of the first preference that s meets, or one past the last.
func (g *Goal) rank(s *store) int {
	if i := slices.IndexFunc(g.Prefer, s.in); i >= 0 {
		return i
	}
	return len(g.Prefer)
}

// preferred is the locality of a rank. Past the last preference it is anywhere.
func (g *Goal) preferred(rank int) string {
	if rank < len(g.Prefer) {
		return g.Prefer[rank]
	}
	return ""
}

// SharedTiers returns how many tiers two localities in normal form have in common, from the widest on.
func SharedTiers(a, b string) (n int) {
	for a != "" && b != "" {
		var first, second string
		first, a, _ = strings.Cut(a, ",")
		second, b, _ = strings.Cut(b, ",")
		if first != second {
			break
		}
		n++
	}
	return n
}
