package load

import (
	"bytes"
	"math"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// leastSamples is how many it takes to judge a range's requests.
	leastSamples = 64
	// oneKeyShare of the requests for one record leaves too little to share out.
	oneKeyShare = 0.8
	// movingShare of the newest requests on one side of the older ones' median shows that they move on.
	movingShare = 0.9
)

// Keys is the records that a range's recent requests were for, oldest first.
type Keys [][]byte

// KeysOf returns those of samples that are in span. record gives the first key of a key's record.
func KeysOf(samples [][]byte, span rangedesc.Span, record func(key []byte) ([]byte, error)) (keys Keys) {
	for _, key := range samples {
		first, err := record(key)
		if err == nil && span.Contains(first) { // A key that has no record is no place for a cut.
			keys = append(keys, first)
		}
	}
	return keys
}

// Divisible reports whether a split is known to share the requests out.
func (k Keys) Divisible() bool { return len(k) >= leastSamples && k.Obstacle() == "" }

// Obstacle says why no split would share the requests out. It is empty if one would, or it is too soon to tell.
func (k Keys) Obstacle() string {
	if len(k) < leastSamples {
		return ""
	}
	hottest := slices.MaxFunc(k.groups(), func(a, b group) int { return a.requests - b.requests })
	if float64(hottest.requests) >= oneKeyShare*float64(len(k)) {
		return "its requests are nearly all for one key, " + rangedesc.FormatKey(hottest.key)
	}
	older, newest := k[:len(k)/2].sorted(), k[len(k)-len(k)/4:]
	median, sides := older[len(older)/2], map[int]float64{}
	for _, key := range newest {
		sides[bytes.Compare(key, median)]++
	}
	switch most := movingShare * float64(len(newest)); {
	case sides[1] >= most:
		return "its requests append: they go to ever later keys"
	case sides[-1] >= most:
		return "its requests go to ever earlier keys"
	default:
		return ""
	}
}

// Cuts returns where to split for so many parts of about equal load. It gives fewer if single keys have more than a part.
func (k Keys) Cuts(parts int) (cuts [][]byte) {
	part, before, last := float64(len(k))/float64(parts), 0, 0.0
	for _, g := range k.groups() {
		// A key goes to the part that its middle request falls in.
		in := math.Floor((float64(before) + float64(g.requests)/2) / part)
		if in > last && before > 0 {
			cuts = append(cuts, g.key)
		}
		before, last = before+g.requests, in
	}
	return cuts
}

type group struct {
	key      []byte
	requests int
}

func (k Keys) sorted() Keys { return slices.SortedFunc(slices.Values(k), bytes.Compare) }

// groups counts the requests for each key, in key order.
func (k Keys) groups() (groups []group) {
	for _, key := range k.sorted() {
		if len(groups) == 0 || !bytes.Equal(groups[len(groups)-1].key, key) {
			groups = append(groups, group{key: key})
		}
		groups[len(groups)-1].requests++
	}
	return groups
}
