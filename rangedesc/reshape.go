package rangedesc

import (
	"bytes"
	"cmp"
	"slices"
)

// Split returns the parts of d cut at keys, which must ascend strictly inside
// its span. The first part keeps d's ID, and the others take theirs from ids.
func (d Descriptor) Split(keys [][]byte, ids []RangeID) ([]Descriptor, error) {
	switch {
	case d.Changing():
		return nil, invalid("%v cannot split in the middle of a change", d)
	case len(keys) == 0 || len(keys) != len(ids):
		return nil, invalid("a split at %d keys with %d range IDs", len(keys), len(ids))
	}
	parts := append(make([]Descriptor, 0, len(keys)+1), d.Bump())
	used := map[RangeID]bool{d.RangeID: true}
	for i, key := range keys {
		left := &parts[i]
		if !left.Span.Contains(key) || bytes.Equal(key, left.Span.Start) {
			return nil, invalid("split key %s is not strictly inside %v", FormatKey(key), left.Span)
		}
		if ids[i] < 1 || used[ids[i]] {
			return nil, invalid("range ID %d is not free", ids[i])
		}
		used[ids[i]] = true
		right := d.Bump()
		right.RangeID, right.Span.Start = ids[i], slices.Clone(key)
		left.Span.End = right.Span.Start
		parts = append(parts, right)
	}
	return parts, nil
}

// Merge returns d widened over its right neighbour, which must be on the same stores.
func (d Descriptor) Merge(right Descriptor) (Descriptor, error) {
	switch {
	case len(d.Span.End) == 0:
		return Descriptor{}, invalid("%v is the last range, so it has no right neighbour to merge", d.RangeID)
	case !bytes.Equal(d.Span.End, right.Span.Start) || d.RangeID == right.RangeID:
		return Descriptor{}, invalid("%v is not the right neighbour of %v", right, d)
	case d.Changing() || right.Changing():
		return Descriptor{}, invalid("%v and %v cannot merge in the middle of a change", d, right)
	case !d.Placement(0).SameStores(right.Placement(0)):
		return Descriptor{}, invalid("%v and %v are on different stores", d, right)
	}
	d.Span.End, d.Generation = right.Span.End, max(d.Generation, right.Generation)
	d = d.Bump()
	if err := cmp.Or(right.Validate(), d.Validate()); err != nil {
		return Descriptor{}, err
	}
	return d, nil
}
