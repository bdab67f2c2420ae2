package apply

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

// sortKey stands for a write while they are sorted. Most comparisons need only short,
// and so do not reach into the chunks.
type sortKey struct {
	short uint64 // The first bytes of the key in which any keys differ.
	place
}

// latest returns the place of the last write of each key, in order of key.
func (l *writeList) latest() []sortKey {
	shared := l.at(place{}).key()
	for _, w := range l.all() {
		for !bytes.HasPrefix(w.key(), shared) {
			shared = shared[:len(shared)-1]
		}
	}
	order := make([]sortKey, 0, l.count)
	for p, w := range l.all() {
		var short [8]byte
		copy(short[:], w.key()[len(shared):])
		order = append(order, sortKey{binary.BigEndian.Uint64(short[:]), p})
	}
	order = sortByShort(order)
	byKey := func(a, b sortKey) int { return bytes.Compare(l.at(a.place).key(), l.at(b.place).key()) }
	kept := order[:0]
	for len(order) > 0 {
		n := 1
		for n < len(order) && order[n].short == order[0].short {
			n++
		}
		if n > 1 {
			slices.SortFunc(order[:n], func(a, b sortKey) int { return cmp.Or(byKey(a, b), a.compare(b.place)) })
		}
		for i, k := range order[:n] {
			if i == n-1 || byKey(k, order[i+1]) != 0 {
				kept = append(kept, k)
			}
		}
		order = order[n:]
	}
	return kept
}

// sortByShort is a radix sort. With the standard sort, the p99 of writes to one busy
// range is a fifth higher.
func sortByShort(order []sortKey) []sortKey {
	const few = 256
	if len(order) < few {
		slices.SortFunc(order, func(a, b sortKey) int { return cmp.Compare(a.short, b.short) })
		return order
	}
	var differing uint64
	for _, k := range order {
		differing |= k.short ^ order[0].short
	}
	next := make([]sortKey, len(order))
	for shift := 0; shift < 64; shift += 8 {
		if byte(differing>>shift) == 0 {
			continue
		}
		var starts [257]int
		for _, k := range order {
			starts[int(byte(k.short>>shift))+1]++
		}
		for digit := range 256 {
			starts[digit+1] += starts[digit]
		}
		for _, k := range order {
			start := &starts[byte(k.short>>shift)]
			next[*start] = k
			*start++
		}
		order, next = next, order
	}
	return order
}
