package rangedesc

import (
	"bytes"
	"slices"
	"strconv"
)

// Point returns the span that holds key alone.
func Point(key []byte) Span {
	end := make([]byte, len(key)+1)
	copy(end, key)
	return Span{Start: end[:len(key):len(key)], End: end}
}

// Prefix returns the span of the keys that begin with prefix.
func Prefix(prefix []byte) Span {
	end := slices.Clone(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) == 0 {
		return Span{Start: slices.Clone(prefix)}
	}
	end[len(end)-1]++
	return Span{Start: slices.Clone(prefix), End: end}
}

// IsEmpty reports whether s holds no key.
func (s Span) IsEmpty() bool { return !s.EndsAfter(s.Start) }

// EndsAfter reports whether key sorts before the end of s.
func (s Span) EndsAfter(key []byte) bool {
	return len(s.End) == 0 || bytes.Compare(key, s.End) < 0
}

// Contains reports whether key is in s.
func (s Span) Contains(key []byte) bool {
	return bytes.Compare(s.Start, key) <= 0 && s.EndsAfter(key)
}

// Covers reports whether every key of o is in s.
func (s Span) Covers(o Span) bool {
	return bytes.Compare(s.Start, o.Start) <= 0 && (len(s.End) == 0 || !o.EndsAfter(s.End))
}

// Overlaps reports whether s and o share a key.
func (s Span) Overlaps(o Span) bool { return !s.Intersect(o).IsEmpty() }

// Intersect returns the keys that s and o share. The result may be empty.
func (s Span) Intersect(o Span) Span {
	if bytes.Compare(o.Start, s.Start) > 0 {
		s.Start = o.Start
	}
	if len(o.End) > 0 && s.EndsAfter(o.End) {
		s.End = o.End
	}
	return s
}

// After returns the part of s that lies beyond the end of o, if there is any.
func (s Span) After(o Span) (rest Span, ok bool) {
	if len(o.End) == 0 || !s.EndsAfter(o.End) {
		return Span{}, false
	}
	return s.Intersect(Span{Start: o.End}), true
}

// Equal reports whether s and o have the same bounds.
func (s Span) Equal(o Span) bool { return bytes.Equal(s.Start, o.Start) && bytes.Equal(s.End, o.End) }

// Clone returns a copy of s that shares no memory with it.
func (s Span) Clone() Span { return Span{Start: slices.Clone(s.Start), End: slices.Clone(s.End)} }

// String gives the form ["a", "m"), with min and max for the ends of the key space.
func (s Span) String() string {
	start, end := "min", "max"
	if len(s.Start) > 0 {
		start = FormatKey(s.Start)
	}
	if len(s.End) > 0 {
		end = FormatKey(s.End)
	}
	return "[" + start + ", " + end + ")"
}

// FormatKey quotes key so that it is safe in a log or a terminal, and cuts a
// long one short.
func FormatKey(key []byte) string {
	const most = 128
	if len(key) > most {
		return strconv.Quote(string(key[:most])) + "..."
	}
	return strconv.Quote(string(key))
}
