package apply

import (
	"bytes"
	"hash/maphash"
	"slices"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// index finds the last write to a key in one writeList. It is built as lookups need it, so
// blind writes pay nothing for it. The zero value is ready.
type index struct {
	seed maphash.Seed
	// places is keyed by a hash, so that the collector need not look at it. A key whose hash
	// is taken by another has the next that is free.
	places map[uint64]place
	spans  []place // The deletions of spans, oldest first.
	end    place   // It covers the writes before this.
}

// find returns the last write in l that sets or deletes key. l must have all that x covers.
func (x *index) find(l *writeList, key []byte) (w write, found bool) {
	if l.count == 0 {
		return w, false
	}
	x.catchUp(l)
	_, at, found := x.slot(l, key)
	for _, p := range x.spans {
		span := l.at(p)
		if (!found || p.after(at)) && (keys.Bounds{Start: span.key(), End: span.value()}).Contains(key) {
			return span, true
		}
	}
	if found {
		w = l.at(at)
	}
	return w, found
}

func (x *index) catchUp(l *writeList) {
	if x.places == nil {
		x.seed, x.places = maphash.MakeSeed(), make(map[uint64]place, l.count)
	}
	for p, w := range l.from(x.end) {
		if w.kind == delSpan {
			x.spans = append(x.spans, p)
			continue
		}
		slot, _, _ := x.slot(l, w.key())
		x.places[slot] = p
	}
	x.end = l.end()
}

// slot returns where in x.places key is, or belongs.
func (x *index) slot(l *writeList, key []byte) (slot uint64, at place, found bool) {
	for slot = maphash.Bytes(x.seed, key); ; slot++ {
		at, found = x.places[slot]
		if !found || bytes.Equal(l.at(at).key(), key) {
			return slot, at, found
		}
	}
}

// pending is a range's writes that are not yet on the disk, with their indexes.
type pending struct {
	lists   [2]writeList // The writes that are being flushed, and the fresh ones made since.
	indexes [2]index
}

const (
	flushing = iota
	fresh
)

func (p *pending) bytes() int { return p.lists[flushing].bytes + p.lists[fresh].bytes }

// find returns the last write that sets or deletes key.
func (p *pending) find(key []byte) (w write, found bool) {
	if w, found = p.indexes[fresh].find(&p.lists[fresh], key); found {
		return w, true
	}
	return p.indexes[flushing].find(&p.lists[flushing], key)
}

// startFlush makes the fresh writes those that are being flushed.
func (p *pending) startFlush() {
	*p = pending{lists: [2]writeList{flushing: p.lists[fresh]}, indexes: [2]index{flushing: p.indexes[fresh]}}
}

func (p *pending) endFlush() { p.lists[flushing], p.indexes[flushing] = writeList{}, index{} }

// lookUp returns a copy of what a stored key holds, unless only the disk knows.
func (p *pending) lookUp(key []byte) (value []byte, exists, known bool) {
	w, known := p.find(key)
	if !known || w.kind != set {
		return nil, false, known
	}
	return slices.Clone(w.value()), true, true
}
